"""A compiler for split patterns: `parser` makes a tree, `nfa` a graph, and `tables` a machine."""

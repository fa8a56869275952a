"""A slice's words lie end to end in one array of symbols, with a GAP around each."""

GAP = -1

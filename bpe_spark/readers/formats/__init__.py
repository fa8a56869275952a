"""The input formats. `registry` lists them, and says what a format's module provides."""

"""The driver's pair tables, one for each order of merges. `registry` lists them."""

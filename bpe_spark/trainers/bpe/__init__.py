"""Training by merges: the driver's loop, an executor's slice, and a plain reference."""

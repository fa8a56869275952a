"""The two ways in which training's driver reaches its slices."""

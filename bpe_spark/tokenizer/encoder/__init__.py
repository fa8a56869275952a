"""From texts to IDs on our kernels. `pipeline` is the way in."""

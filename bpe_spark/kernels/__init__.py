"""What every compiled kernel builds on: the decorator, its cache, and the intrinsics."""

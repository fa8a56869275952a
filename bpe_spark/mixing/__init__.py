"""Which document goes where: the draw and the shuffle."""

"""From paths to splits on the driver, and from a split to batches of documents in a task."""

"""The stages. Each reads top to bottom on the driver, and has a `Runner` run its tasks."""

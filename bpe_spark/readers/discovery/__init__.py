"""On the driver: from paths to files, and from files to input splits."""

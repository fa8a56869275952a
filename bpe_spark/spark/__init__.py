"""How tasks get run: the `Runner` protocol, classic Spark behind it, and the two exchanges."""

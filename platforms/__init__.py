"""Tests on other Sparks, YARN and separate hosts. Each has a make target; see docs/clusters.md."""

"""The compiled scanners that cut text into pieces. `patterns` says which serves which."""

"""Pure functions of arrays and tables. Nothing here opens a file or runs a network."""

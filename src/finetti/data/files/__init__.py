"""Each format of file, as parts of a table."""

"""One short file for each question, with its result class."""

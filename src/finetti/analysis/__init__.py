"""One module for each question asked of an experiment."""

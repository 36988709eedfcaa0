"""Files and frames to clean lazy rows, with a count of all that was left out."""

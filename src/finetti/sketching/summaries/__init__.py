"""Summary tables, whose rows hold each arm's totals."""

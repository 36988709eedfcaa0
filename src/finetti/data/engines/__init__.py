"""Tables whose rows stay in a database, DuckDB or Spark."""

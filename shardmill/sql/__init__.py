"""Users' expressions, in DuckDB's SQL. DuckDB is imported only when there is one."""

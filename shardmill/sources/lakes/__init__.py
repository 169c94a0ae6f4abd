"""Delta and Iceberg: tables whose metadata says which Parquet files, and which of their rows, are current."""

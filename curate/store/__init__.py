"""The run folder: schemas, Parquet, decisions and releases."""

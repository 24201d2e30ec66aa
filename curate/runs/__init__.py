"""The run folder: its record, tables, shards, lock, decisions, exclusions and report."""

"""How the folders that earcurate writes are told from people's own."""

from collections.abc import Collection

EXPORT_MARK, TRAINING_MARK = ".curate-export", ".curate-training"


def is_output(names: Collection[str]) -> bool:
    """Whether a folder with these entries is a run, an export, a model or a verification."""
    is_run = "run.json" in names and ("shards" in names or ".lock" in names)
    is_verification = "results.csv" in names and "embeddings" in names
    return is_run or is_verification or EXPORT_MARK in names or TRAINING_MARK in names

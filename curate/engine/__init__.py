"""Runs the steps over a source: cluster, shards, resume, verdicts and progress."""

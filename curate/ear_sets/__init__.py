"""Labelled ears to train or verify on: a run, an export, or a benchmark."""

"""Turn a face dataset into a clean, labelled ear dataset, and train ear recognition on it."""

__version__ = "0.1.0"

"""Plumbing for files: text, and claiming a folder to write to."""

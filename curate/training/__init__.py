"""One training loop, and what each model adds to it."""

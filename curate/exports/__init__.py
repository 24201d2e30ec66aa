"""What a run is exported as: a module per format, and the release."""

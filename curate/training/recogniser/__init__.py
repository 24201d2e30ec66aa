"""What a recogniser adds to the training loop: its ears, classes, losses and validation."""

"""What a detector adds to the training loop."""

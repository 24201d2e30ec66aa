"""What the ear classifier, the side classifier and the aligner add to the training loop."""

"""Measure the product itself: the figures in the model cards, and the speed benchmarks."""

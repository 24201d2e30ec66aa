"""Review in the FiftyOne App: the queue, its dataset, and the way from a click to the decisions file."""

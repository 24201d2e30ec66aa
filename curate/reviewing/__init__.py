"""Review in the FiftyOne App: the queue, its dataset, and the way from a key to the decisions file."""

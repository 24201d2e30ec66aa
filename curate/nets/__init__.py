"""The networks, and loading and saving their weights."""

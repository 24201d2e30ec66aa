"""Where photos and labelled sets come from: one module per format."""

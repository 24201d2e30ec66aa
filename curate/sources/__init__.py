"""Where photos come from: folders, archives, and sets with ear masks."""

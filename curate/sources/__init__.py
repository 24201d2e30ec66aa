"""Where photos come from: folders, archives, and sets with ear masks."""

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")  # here, so that reading options needs no pandas

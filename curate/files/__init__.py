"""Locations, atomic writes, output folders, spreadsheets and pixels."""

"""Building and exporting a run, and the Dask cluster that a build runs on."""

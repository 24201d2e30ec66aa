"""Pure steps on arrays and tables. Nothing here knows of Dask or of the run folder."""

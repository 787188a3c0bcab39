"""One run on all the workers of a Dask cluster. Only `link` imports Dask, when it is used."""

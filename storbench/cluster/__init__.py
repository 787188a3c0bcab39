"""One run on all the workers of a Dask cluster. Only `link.connect` imports Dask."""

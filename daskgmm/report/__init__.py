"""Ways to see a fit: the terminal, the Dask dashboard and the HTML report."""

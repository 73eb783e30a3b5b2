"""Ordered map and tree-reduce over partitions, on threads or a Dask cluster."""

"""The values that options take. It imports nothing, so that `--help` is instant."""

DEVICES = ("cpu", "cuda")
INIT_METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data", "linspace")
MISSING_POLICIES = ("marginalize", "drop", "error")

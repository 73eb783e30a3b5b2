"""Failures that are reported as one line naming the cause and the remedy."""


class InputError(ValueError):
    """Bad usage or bad data. Commands exit with status 2."""


class RunError(RuntimeError):
    """The cluster, the disk or the network failed. Commands exit with status 1."""

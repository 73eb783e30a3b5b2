import dask
import pytest


@pytest.fixture(autouse=True, scope="module")
def _default_scheduler():
    """A client that a test has broken may stay Dask's default, and must not reach the next module."""
    with dask.config.set(scheduler=None):
        yield

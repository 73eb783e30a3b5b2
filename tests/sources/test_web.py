import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from daskgmm import open_data
from daskgmm.errors import InputError, RunError
from daskgmm.sources import files

X = np.arange(1.0, 17).reshape(8, 2) ** 2


class Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.server.busy():
            return self.send_error(503)
        return super().send_head()

    def list_directory(self, path):
        return super().list_directory(path) if self.server.lists else self.send_error(404)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    lists = True

    def busy(self):
        return False


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", (0, 0, 0))
    with Server(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("lists", [True, False])
def test_a_chunk_missing_from_a_web_server_is_reported(lists, server, tmp_path, read):
    server.lists = lists
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(2, 2))
    source = open_data(f"{server.url}/a.zarr")
    assert_array_equal(read(source).rows, X)
    assert not source.notices
    (tmp_path / "a.zarr/c/1/0").unlink()
    with pytest.raises(InputError, match="c/1/0 is gone"):
        read(source)
    assert "1 of the 4 chunks" in open_data(f"{server.url}/a.zarr").notices[0]


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_a_group_on_a_server_that_lists_folders(version, consolidated, server, tmp_path, read):
    variables = {"x": ("n", X[:, 0]), "y": ("n", X[:, 1])}
    xr.Dataset(variables).to_zarr(tmp_path / "a.zarr", zarr_format=version, consolidated=consolidated)
    assert_array_equal(read(open_data(f"{server.url}/a.zarr", columns="x,y")).rows, X)


@pytest.mark.parametrize("name", ["a.zarr", "a.csv"])
def test_a_busy_server_is_asked_again(name, server, tmp_path, read):
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=(4, 2))
    np.savetxt(tmp_path / "a.csv", X, delimiter=",", header="x,y")
    answers = [True, False, True] + [False] * 3 + [True] + [False] * 4 + [True]
    server.busy = lambda: bool(answers) and answers.pop()
    source = open_data(f"{server.url}/{name}")
    answers = [True, False, False, True]
    assert_array_equal(read(source).rows, X)
    server.busy = lambda: True
    with pytest.raises(RunError, match="503"):
        open_data(f"{server.url}/{name}")

"""--overwrite replaces what daskgmm wrote, and nothing else."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem

from daskgmm import GaussianMixture
from daskgmm.commands import demo
from daskgmm.commands.main import main
from daskgmm.errors import InputError
from daskgmm.sources.files import locate
from daskgmm.storage import destination, overlap
from daskgmm.storage.run_folder import RunFolder

SAMPLE = "sample model.npz -n 5"
PREDICT = "predict model.npz in.parquet --probabilities"
KEEP = "predict model.npz in.parquet --keep id"
ROWS = pd.DataFrame({"id": [7, 8, 9], "a": [0.5, 1.5, 3.0]})
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GaussianMixture.from_parameters([1], [[0]], [1], "spherical", feature_names=["a"]).save("model.npz")
    ROWS.to_parquet("in.parquet")


@pytest.fixture(params=["disk", "object store"])
def root(request, tmp_path):
    url = f"{tmp_path}/outputs" if request.param == "disk" else f"memory://{uuid4().hex}"
    yield url
    fs, path = locate(url)
    fs.rm(path, recursive=True)


def write(command, output):
    return main([*command.split(), "-o", output, "--overwrite", "--quiet"])


def put(url, content=b"mine"):
    with fsspec.open(url, "wb") as file:
        file.write(content)


def contents(url):
    fs, path = locate(url)
    return {name: fs.cat_file(name) for name in fs.find(path)}


def assert_refused(output, capsys, message="holds other files", watched="."):
    before = contents(watched)
    assert write(SAMPLE, output) == 2
    assert message in capsys.readouterr().err
    assert contents(watched) == before


def remove_claim(store):
    """As release 0.1 wrote it."""
    root = Path(store, "zarr.json")
    root.write_text(json.dumps(json.loads(root.read_text()) | {"attributes": {}}))


@pytest.mark.parametrize(
    ("output", "mine"),
    [
        ("out.zarr", "thesis.tex"),
        ("out.zarr", "X/notes.txt"),
        ("out.zarr", "X/c/0/notes.txt"),
        ("out.zarr", "raw/zarr.json"),
        ("out.zarr", "part-unfinished.parquet"),
        ("out/", "thesis.tex"),
        ("out/", "zarr.json"),
        ("out/", "part-7.parquet"),
        ("out/", "part-00000001.parquet"),
        ("out/", "src/main.py"),
    ],
)
def test_a_file_put_in_our_output_is_spared(root, output, mine, capsys):
    assert write(SAMPLE, f"{root}/{output}") == 0
    put(f"{root}/{output.rstrip('/')}/{mine}")
    assert_refused(f"{root}/{output}", capsys, watched=root)


@pytest.mark.parametrize("output", ["theirs.zarr", "theirs.zarr/"])
@pytest.mark.parametrize("version", [2, 3])
def test_another_program_s_store_is_spared(output, version, capsys):
    scores = xr.Dataset({"X": (("sample", "component"), np.eye(2))}, {"component": [1, 2]})
    scores.to_zarr("theirs.zarr", zarr_format=version)
    assert_refused(output, capsys)


@pytest.mark.parametrize("name", ["part-0.parquet", "part-00000000.parquet"])
def test_another_program_s_parts_are_spared(name, capsys):
    put(f"theirs/{name}", ROWS.to_parquet())
    assert_refused("theirs/", capsys)


def test_a_file_is_not_replaced_by_a_folder(capsys):
    put("Makefile")
    assert_refused("Makefile/", capsys, "is a file")


@pytest.mark.parametrize("claimed", [True, False])
def test_a_variable_added_to_our_store_is_spared(claimed, capsys):
    assert write(PREDICT, "out.zarr") == 0
    if not claimed:
        remove_claim("out.zarr")
    xr.Dataset({"verdict": ("row", [1, 0, 1])}).to_zarr("out.zarr", mode="a")
    assert_refused("out.zarr", capsys, "such as verdict")


@pytest.mark.parametrize("output", ["out.zarr", "out/"])
def test_any_output_of_ours_is_replaced(root, output):
    assert [write(command, f"{root}/{output}") for command in (KEEP, SAMPLE, PREDICT, SAMPLE)] == [0, 0, 0, 0]


def test_our_grid_is_replaced_with_its_coordinates():
    coords = {"y": [0, 1], "area": (("y", "x"), np.ones((2, 3)))}
    xr.Dataset({"a": (("y", "x"), np.arange(6.0).reshape(2, 3))}, coords).to_zarr("in.zarr")
    assert [write("predict model.npz in.zarr", "out.zarr") for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("command", "status"), [(SAMPLE, 0), (PREDICT, 0), (KEEP, 2)])
def test_a_store_with_no_claim_is_replaced_if_it_holds_only_results(command, status):
    assert write(command, "out.zarr") == 0
    remove_claim("out.zarr")
    assert write(SAMPLE, "out.zarr") == status


@pytest.mark.parametrize("output", ["out.zarr", "out/"])
def test_an_interrupted_copy_is_replaced_but_not_what_joined_it(output, monkeypatch, capsys):
    url = f"memory://{uuid4().hex}/{output}"
    assert write(KEEP, url) == 0
    copy = MemoryFileSystem.copy

    def copy_then_fail(self, *paths):
        copy(self, *paths)
        raise OSError(errno.EIO, "Connection lost")

    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "copy", copy_then_fail)
        assert write(KEEP, url) == 1
    put(mine := f"{url.rstrip('/')}/thesis.tex")
    assert_refused(url, capsys, watched=url)
    fsspec.filesystem("memory").rm(mine)
    assert write(SAMPLE, url) == 0
    assert not any("unfinished" in name for name in contents(url))


def test_keys_under_a_file_s_name_are_spared_on_s3(s3):
    assert write(SAMPLE, "s3://bucket/out.csv") == 0
    s3.pipe("bucket/out.csv/thesis.tex", b"mine")
    write(SAMPLE, "s3://bucket/out.csv")
    assert s3.cat_file("bucket/out.csv/thesis.tex") == b"mine"


def test_a_folder_made_in_the_s3_console_takes_our_output(s3):
    s3.call_s3("put_object", Bucket="bucket", Key="out/", Body=b"")
    assert [write(SAMPLE, "s3://bucket/out/") for _ in range(2)] == [0, 0]
    s3.invalidate_cache()
    assert s3.isfile("bucket/out/part-00000000.parquet")


def test_a_file_that_arrives_while_we_write_is_spared():
    assert write(SAMPLE, "out/") == 0
    with pytest.raises(InputError, match="holds other files"), destination.Destination("out/", True).staged():
        put("out/thesis.tex")
    assert sorted(os.listdir("out")) == ["part-00000000.parquet", "thesis.tex"]


@pytest.fixture
def disk_that_ignores_case(monkeypatch, tmp_path):
    stat = os.stat

    def folded(path, **options):
        head, found, tail = str(path).partition(str(tmp_path))
        return stat(head + found + tail.lower() if found else path, **options)

    monkeypatch.setattr(os, "stat", folded)


@pytest.mark.parametrize(
    ("output", "reading"),
    [
        ("IN.parquet", "in.parquet"),
        ("DATA/new.parquet", "data"),
        ("DATA/", "data/year=1/a.parquet"),
        ("DATA/new.parquet", "data/*.parquet"),
        ("data/year=1/new.parquet", "data/year=*"),
        ("data/year=1/deep/new.parquet", "data/**/*.parquet"),
        ("hard.parquet", "in.parquet"),
        ("link/new.parquet", "data/year=1/*.parquet"),
        ("in.parquet", "simplecache::file://in.parquet"),
    ],
)
def test_the_input_is_known_by_any_of_its_names(output, reading, disk_that_ignores_case):
    put("data/year=1/a.parquet")
    os.link("in.parquet", "hard.parquet")
    os.symlink("data/year=1", "link")
    with pytest.raises(InputError, match="would change the input"):
        destination.Destination(output, True, reading)


@pytest.mark.parametrize("reading", ["data", "data/*.parquet", "*/a.parquet", "*.csv", "data-2/new"])
def test_a_neighbour_of_the_input_is_allowed(reading):
    put("data/a.parquet")
    assert destination.Destination("data-2/new.parquet", False, reading).format == "parquet"


def test_a_run_folder_is_within_the_input_by_any_of_its_names(disk_that_ignores_case):
    put("data/a.parquet")
    assert overlap.is_within(locate("DATA/run"), locate("data"))
    assert not overlap.is_within(locate("data-run"), locate("data"))


@pytest.mark.parametrize("output", ["out.csv", "out\\"])
def test_writing_as_windows_does(output, monkeypatch):
    """Its real paths have backslashes, and it cannot sync a file that is open only for reading."""

    def fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")

    def realpath(path):
        return os.path.realpath(path.rstrip("\\")).replace("/", "\\")

    paths = SimpleNamespace(**vars(os.path) | {"realpath": realpath})
    windows = SimpleNamespace(**vars(os) | {"sep": "\\", "fsync": fsync, "path": paths})
    for module in (destination, overlap):
        monkeypatch.setattr(module, "os", windows)
    assert [write(SAMPLE, output) for _ in range(2)] == [0, 0]
    assert sorted(os.listdir()) == ["in.parquet", "model.npz", output.rstrip("\\")]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    np.save(folder / "rows.npy", np.random.default_rng(0).normal(size=(50, 1)))
    assert write(f"fit {folder}/rows.npy -k 1", f"{folder}/run") == 0
    stored = Path(__file__).parents[1] / "storage/format_1"
    for checkpoint in stored.glob("checkpoint*"):
        shutil.copy(checkpoint, folder / "run")
    return folder / "run"


@pytest.mark.parametrize(
    "name", ["model.npz", "checkpoint.npz", "checkpoint.survey.npz", "report_sample.npz", "summary.json", "report.html"]
)
def test_a_run_folder_knows_its_own_files_from_their_namesakes(name, finished_run):
    shutil.copytree(finished_run, "run")
    put("run/notes.txt")
    RunFolder("run").refuse_foreign_files()
    if name.endswith(".npz"):
        np.savez(f"run/{name}", weights=np.ones(3))
    else:
        put(f"run/{name}", b'{"version": 1}')
    with pytest.raises(InputError, match=f"holds a {name}"):
        RunFolder("run").refuse_foreign_files()


def test_the_demo_replaces_only_its_own_rows(monkeypatch):
    monkeypatch.setattr(demo, "ROWS", 32)
    quiet = SimpleNamespace(quiet=True)
    demo.write_rows(RunFolder("run"), quiet)
    put("run/demo.zarr/notes.txt")
    with pytest.warns(UserWarning, match="notes.txt"):
        demo.write_rows(RunFolder("run"), quiet)
    assert os.path.exists("run/demo.zarr/notes.txt")
    zarr.open_group("mine/demo.zarr", mode="w").create_array("x", data=np.ones(3))
    before = contents("mine")
    with pytest.raises(InputError, match="not the demo's"):
        demo.write_rows(RunFolder("mine"), quiet)
    assert contents("mine") == before

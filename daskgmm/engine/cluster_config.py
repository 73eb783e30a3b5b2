"""YAML files that name a Dask cluster class and its options, or a scheduler to join."""

import difflib
import inspect
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import dask
import yaml
from dask.utils import parse_timedelta
from distributed import LocalCluster, Nanny, Worker
from distributed.deploy import Adaptive
from distributed.utils import import_term

from daskgmm.errors import InputError

PACKAGES = {
    "dask_jobqueue": "'daskgmm[jobqueue]'",
    "dask_kubernetes": "dask-kubernetes",
    "dask_cuda": "dask-cuda",
}
_KINDS = {"cluster": str, "scheduler": str, "options": dict, "scale": int, "adapt": dict, "dask": dict}


@dataclass(frozen=True)
class ClusterConfig:
    """The keys of a config file.

    Attributes
    ----------
    cluster, options : the import path of a cluster class, and its keyword arguments.
    scale, adapt : the argument of its `scale`, or the keyword arguments of its `adapt`.
    scheduler : the address of a running scheduler, in place of a class.
    dask : Dask's own settings, by dotted name, in force while the cluster is open.
    wait : how long to go without any worker before giving up.
    """

    cluster: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    scale: int | None = None
    adapt: dict[str, Any] = field(default_factory=dict)
    scheduler: str | None = None
    dask: dict[str, Any] = field(default_factory=dict)
    wait: str | float | None = None

    def cluster_class(self) -> Any:
        assert self.cluster is not None
        try:
            return import_term(self.cluster)
        except ModuleNotFoundError as error:
            package = PACKAGES.get(error.name or "")
            remedy = f"Install it with `pip install {package}`." if package else "Check the name, or install it."
            raise InputError(f"The cluster {self.cluster} needs {error.name}, which is missing. {remedy}") from None
        except (AttributeError, ValueError):
            raise InputError(f"There is no class {self.cluster}. Name one like dask_jobqueue.SLURMCluster.") from None


def load_config(path: str | os.PathLike[str]) -> ClusterConfig:
    """A config whose class is installed and takes the options given."""
    config = parse_config(path)
    if config.cluster:
        _check_keys(config.options, _option_names(config.cluster_class()), f"option of {config.cluster}", path)
    return config


def parse_config(path: str | os.PathLike[str]) -> ClusterConfig:
    """Everything that can be checked without the cluster's package. `$NAME` is taken from the environment."""
    entries = dask.config.expand_environment_variables(_read(path))
    _check_keys(entries, [each.name for each in fields(ClusterConfig)], "key", path)
    entries = {key: value for key, value in entries.items() if value is not None}
    for key, kind in _KINDS.items():
        if key in entries and not isinstance(entries[key], kind):
            wanted = {str: "text", int: "a whole number", dict: "indented `name: value` lines"}[kind]
            raise InputError(f"In {path}, `{key}` must be {wanted}.")
    if ("cluster" in entries) == ("scheduler" in entries):
        raise InputError(f"{path} must give either `cluster` (a class to start) or `scheduler` (an address to join).")
    for one, other in (("scale", "adapt"), ("scheduler", "options"), ("scheduler", "scale"), ("scheduler", "adapt")):
        if one in entries and other in entries:
            raise InputError(f"In {path}, `{other}` has no effect beside `{one}`. Remove one of them.")
    config = ClusterConfig(**entries)
    jobqueue_names = {"minimum_jobs", "maximum_jobs", "minimum_cores", "maximum_cores"}
    jobqueue_names |= {"minimum_memory", "maximum_memory"}
    _check_keys(config.adapt, _parameters(Adaptive) | jobqueue_names, "option of adapt", path)
    _check_dask_settings(config.dask, path)
    try:
        parse_timedelta(config.wait)
    except (KeyError, ValueError, TypeError, IndexError):
        raise InputError(f"In {path}, `wait` must be a duration such as 90s or 2h, not {config.wait!r}.") from None
    return config


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        entries = yaml.safe_load(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the cluster config {path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        raise InputError(f"{path} is not valid YAML. Correct {f'line {mark.line + 1}' if mark else 'it'}.") from None
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold `name: value` lines, starting with `cluster` or `scheduler`.")
    return entries


def _check_keys(given: Mapping[str, Any], known: Collection[str], what: str, path: object) -> None:
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, n=1)
            remedy = f"Did you mean `{close[0]}`?" if close else f"Choose from {', '.join(sorted(known))}."
            raise InputError(f"In {path}, `{key}` is not a known {what}. {remedy}")


def _check_dask_settings(settings: Mapping[str, Any], path: object) -> None:
    """Dask accepts any name, so a mistyped TLS setting would silently not apply."""
    for name, value in settings.items():
        if name.partition(".")[0] != "distributed" or "environ" in name or "resources" in name:
            continue
        try:
            dask.config.get(name)
        except (KeyError, TypeError):
            raise InputError(f"In {path}, `{name}` is not a setting of Dask's. Check its spelling.") from None
        if isinstance(value, dict):
            raise InputError(f"In {path}, write each setting under `{name}` on one line, as `{name}.NAME: value`.")


def _option_names(kind: Any) -> set[str]:
    """Cluster classes hand the keywords that they do not know on to their jobs or workers."""
    names = _parameters(kind)
    if job := getattr(kind, "job_cls", None):
        names |= _parameters(job)
    if inspect.isclass(kind) and issubclass(kind, LocalCluster):
        names |= _parameters(Nanny) | _parameters(Worker)
    return names


def _parameters(kind: Any) -> set[str]:
    callables = [vars(base).get("__init__") for base in kind.__mro__[:-1]] if inspect.isclass(kind) else [kind]
    return {
        name
        for each in filter(None, callables)
        for name, parameter in inspect.signature(each).parameters.items()
        if name != "self" and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }

"""A run's folder. It is finished once it has a summary and no checkpoint."""

import json
import os
from typing import Any

from daskgmm.errors import InputError
from daskgmm.sources.files import locate, redact
from daskgmm.storage.archive import Location
from daskgmm.storage.atomic import atomic_write
from daskgmm.storage.model_file import MODEL_NAME

SUMMARY_NAME, REPORT_NAME, CHECKPOINT_NAME = "summary.json", "report.html", "checkpoint.npz"


class RunFolder:
    def __init__(self, path: Location) -> None:
        self.path = os.fspath(path).rstrip("/") or "/"
        self._filesystem, self._location = locate(self.path)

    def __truediv__(self, name: str) -> str:
        return f"{self.path}/{name}"

    def __str__(self) -> str:
        """For people to read, so without any credentials in a URL."""
        return redact(self.path)

    @property
    def exists(self) -> bool:
        return self._filesystem.exists(self._location)

    def has(self, name: str) -> bool:
        self._filesystem.invalidate_cache()
        return self._filesystem.exists(f"{self._location}/{name}")

    @property
    def holds_results(self) -> bool:
        """Whether a new fit here would replace something other than its own unfinished work."""
        return any(map(self.has, (MODEL_NAME, SUMMARY_NAME, REPORT_NAME))) and not self.has(CHECKPOINT_NAME)

    def write_summary(self, summary: dict[str, Any]) -> None:
        with atomic_write(self / SUMMARY_NAME) as file:
            file.write(json.dumps(summary, indent=2).encode() + b"\n")

    def read_summary(self) -> dict[str, Any]:
        try:
            return json.loads(self._filesystem.cat_file(f"{self._location}/{SUMMARY_NAME}"))
        except (OSError, ValueError):
            raise InputError(f"{self} is not a finished run: it has no readable {SUMMARY_NAME}.") from None

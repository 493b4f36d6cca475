"""The folder that `collect` writes: `collection.json` lists its files of traces and of metrics."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from cloudrudder.documents import check_version, read_bytes, replacing
from cloudrudder.errors import InputError, option
from cloudrudder.remote import is_url
from cloudrudder.text import as_text

FORMAT_VERSION = 1
MANIFEST = "collection.json"
_KIND = "cloudrudder collection"
_CURE = "Copy the whole folder again, or collect a new one."

_Name = Annotated[str, msgspec.Meta(pattern=r"^(traces|metrics)/\d+[.a-z]+$")]
"""So that a manifest cannot have any other file read or replaced."""


class Manifest(msgspec.Struct, kw_only=True):
    """Times are whole seconds since 1970. It names no server, so that the folder can be shared."""

    kind: str = _KIND
    format_version: int = FORMAT_VERSION
    request: str
    """A digest of what was asked for, which tells a run that goes on from another."""
    earliest: int
    """Of the metrics."""
    since: int
    until: int
    traces_since: int
    """Traces are taken from the end backwards, and are whole from here on."""
    traces: int = 0
    interval: float = 0.0
    """How often the slowest of the metrics changes."""
    checksums: dict[_Name, int] = {}
    """The CRC-32 of each file. Its name has the time at which it begins."""
    is_complete: bool = False

    @property
    def trace_files(self) -> list[str]:
        return self._files_in("traces/")

    @property
    def metric_files(self) -> list[str]:
        return self._files_in("metrics/")

    def _files_in(self, folder: str) -> list[str]:
        """In order of time."""
        names = (name for name in self.checksums if name.startswith(folder))
        return sorted(names, key=lambda name: (len(name), name))

    def save(self, folder: Path) -> None:
        with replacing(folder / MANIFEST) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))

    def check_files(self, folder: str | os.PathLike[str]) -> None:
        """A reader of traces would take what it can from a file that is cut off."""
        for name, checksum in self.checksums.items():
            if not (path := Path(folder, name)).is_file():
                raise InputError(f"{folder}: {name} is missing. {_CURE}")
            if zlib.crc32(read_bytes(path)) != checksum:
                raise InputError(f"{folder}: {name} is cut off or damaged. {_CURE}")


def manifest_in(folder: str | os.PathLike[str]) -> Manifest | None:
    """None unless `collect` wrote this folder."""
    path = Path(folder, MANIFEST)
    if not os.path.isfile(path):  # noqa: PTH113 (`Path` raises for a long name)
        return None
    text = as_text(read_bytes(path))
    # Other programs use that name too. Ours may have been emptied by a copy that failed.
    if _KIND not in text and not any(Path(folder).glob("traces/[0-9]*.jsonl.zst")):
        return None
    try:
        tables = msgspec.json.decode(text, type=dict)
        check_version(tables, FORMAT_VERSION, str(path))
        return msgspec.convert(tables, Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: it is damaged ({error}). {_CURE}") from None


def folder_with_metrics(names: Iterable[str]) -> str:
    """The first of these that is a collection with any. Empty if none is."""
    return next((one for one in names if (own := manifest_in(one)) and own.metric_files), "")


def is_only_metrics(name: str) -> bool:
    """Whether this source of a command is a server, or a collection without traces."""
    return is_url(name) or bool(
        (manifest := manifest_in(name)) and manifest.is_complete and not manifest.trace_files
    )


def whole_collection(folder: str | os.PathLike[str]) -> Manifest | None:
    """As `manifest_in`, but half of the data is refused."""
    if not (manifest := manifest_in(folder)):
        return None
    if not manifest.is_complete:
        raise InputError(
            f"{folder}: `collect` has not finished this folder. Run the same command again, "
            f"without {option('force', True)}, and it goes on where it stopped."
        )
    manifest.check_files(folder)
    return manifest

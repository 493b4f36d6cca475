"""The folder that `collect` writes: `collection.json` lists its files of traces and of metrics."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from cloudrudder.documents import check_version, read_bytes, replacing
from cloudrudder.errors import InputError
from cloudrudder.text import as_text

FORMAT_VERSION = 1
MANIFEST = "collection.json"
_KIND = "cloudrudder collection"


class Manifest(msgspec.Struct, kw_only=True):
    """Times are whole seconds since 1970. It names no server, so that the folder can be shared."""

    kind: str = _KIND
    format_version: int = FORMAT_VERSION
    request: str
    """A digest of what was asked for, which tells a run that goes on from another."""
    since: int
    until: int
    traces_since: int
    """Traces are taken from the end backwards, and are whole from here on."""
    traces: int = 0
    trace_files: list[str] = []
    scrape_interval: float = 0.0
    metric_files: list[str] = []
    is_complete: bool = False

    def save(self, folder: Path) -> None:
        with replacing(folder / MANIFEST) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))


def manifest_in(folder: str | os.PathLike[str]) -> Manifest | None:
    """None unless `collect` wrote this folder."""
    path = Path(folder, MANIFEST)
    if not os.path.isfile(path) or _KIND not in (text := as_text(read_bytes(path))):  # noqa: PTH113
        return None
    try:
        tables = msgspec.json.decode(text, type=dict)
        check_version(tables, FORMAT_VERSION, str(path))
        manifest = msgspec.convert(tables, Manifest)
    except msgspec.DecodeError as error:
        raise InputError(f"{path}: it is damaged ({error}). Copy or collect it again.") from None
    for name in (*manifest.trace_files, *manifest.metric_files):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{path}: {name} lies outside the folder. Collect it again.")
    return manifest


def folder_with_metrics(names: Iterable[str]) -> str:
    """The first of these that is a collection with any. Empty if none is."""
    return next((one for one in names if (own := manifest_in(one)) and own.metric_files), "")


def whole_collection(folder: str | os.PathLike[str]) -> Manifest | None:
    """As `manifest_in`, but half of the data is refused."""
    if not (manifest := manifest_in(folder)):
        return None
    if not manifest.is_complete:
        raise InputError(
            f"{folder}: `collect` has not finished this folder. Run the same command again, and it "
            "goes on where it stopped."
        )
    for name in (*manifest.trace_files, *manifest.metric_files):
        if not Path(folder, name).is_file():
            raise InputError(f"{folder}: {name} is missing. Copy the whole folder again.")
    return manifest

"""From what the user names to files, and how far their reading has come."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cloudrudder.errors import InputError, option
from cloudrudder.runtime.progress import showing_progress
from cloudrudder.text import from_utf8
from cloudrudder.traces.input.collection import whole_collection

PathName = str | os.PathLike[str]
Files = PathName | Iterable[PathName]
_DATE_OF_ROTATION = re.compile(r"[-_]20\d\d-?\d\d-?\d\d.*")


@dataclass(frozen=True)
class InputFile:
    path: Path | None
    """None for standard input."""
    in_folder: bool = False
    unit: str = "line"
    """What its records are counted in."""
    title: str = "standard input"
    """For what has no path."""
    content: bytes | None = field(default=None, repr=False)
    """A part of it that has been read already, to take in its place."""

    @cached_property
    def name(self) -> str:
        return from_utf8(os.fsencode(self.path)) if self.path else self.title

    @cached_property
    def stem(self) -> str:
        """The name without its folder and endings: `web` for `logs/web.log.1.gz`."""
        first = _DATE_OF_ROTATION.sub("", Path(self.name).name.split(".")[0])
        return (first or "service") if self.path else "stdin"

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"


def path_names(files: Files) -> list[str]:
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return [os.fspath(path) for path in paths]


def find_files(files: Files) -> list[InputFile]:
    """Every file that these paths, folders and glob patterns name, once. `-` is standard input."""
    found: dict[Path | None, InputFile] = {}
    for name in path_names(files):
        for file in _expand(name):
            found.setdefault(file.path and file.path.resolve(), file)
    if not found:
        raise InputError("No files were given. Name trace or log files, or a folder of them.")
    return list(found.values())


def _expand(name: str) -> list[InputFile]:
    if name == "-":
        return [InputFile(None)]
    pattern = os.path.expanduser(name)  # noqa: PTH111
    exists = os.path.exists(pattern)  # noqa: PTH110
    matches = [pattern] if exists else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not matches:
        raise InputError(f"{name}: there is no such file or folder. Check the path.")
    files = []
    for path in map(Path, matches):
        files += _folder_files(path) if path.is_dir() else [InputFile(path)]
    if not files:
        raise InputError(f"{name}: the folder is empty. Name one that holds trace or log files.")
    return files


def _folder_files(folder: Path) -> list[InputFile]:
    if manifest := whole_collection(folder):
        if not manifest.trace_files:
            raise InputError(
                f"{folder}: it holds metrics and no traces. Give it alone as the source of a "
                f"command, or as {option('metrics')}."
            )
        return [InputFile(folder / name) for name in manifest.trace_files]
    return [
        InputFile(path, in_folder=True)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]


@contextmanager
def reading_progress(files: Sequence[InputFile]) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the size of each block that was read."""
    sizes, done = list(map(_size, files)), 0
    total = sum(sizes) if all(sizes) else None
    whole = f" of {total / 1e6:,.0f}" if total else ""

    def advance(size: int) -> None:
        nonlocal done
        done += size
        report(done / total if total else None, f"{done / 1e6:,.0f}{whole} MB")

    with showing_progress("Reading") as report:
        yield advance


def _size(file: InputFile) -> int:
    """An empty file counts as 1, and a pipe as 0."""
    with suppress(OSError):
        if file.path and file.path.is_file():
            return max(file.path.stat().st_size, 1)
    return 0

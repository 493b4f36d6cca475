"""Stored and written documents: opening them, checking their version, and writing them safely.

What people write by hand is TOML. What cloudrudder stores is an `Archive`. Every output has a
`Kind`, which tells a file of ours from a user's, and is written whole or not at all.
"""

import hashlib
import io
import json
import os
import re
import secrets
import shutil
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from cloudrudder.errors import InputError, option
from cloudrudder.text import as_bytes, as_text
from cloudrudder.units import parse_number

ZIP_SIGNATURE = b"PK\x03\x04"
_MANIFEST, _ARRAY = "manifest.json", "$array"
_HEAD_BYTES, _MOST_SEALED_BYTES = 2**16, 2**26
_BAD_BYTES = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
_BAD_ENTRY = (AttributeError, LookupError, OverflowError, TypeError)


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from error


def unreadable(path: str | os.PathLike[str], error: OSError) -> InputError:
    return InputError(f"{path}: cannot read it ({error.strerror}). Check the path.")


def parse_toml(content: bytes, file: str, expected: str = "valid TOML") -> dict[str, Any]:
    try:
        return tomllib.loads(as_text(content, strict=True))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: this is not {expected}: {error}. Correct it there.") from error


def check_version(tables: Mapping[str, Any], newest: int, place: str) -> None:
    """Before any other key is read, since a newer format may have changed them all."""
    version = tables.get("format_version", newest)
    if parse_number(version, f"{place}, at format_version") > newest:
        raise InputError(
            f"{place}: this file has format version {version}, and this cloudrudder reads up to "
            f"{newest}. Upgrade cloudrudder to open it."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block ends without an exception."""
    _refuse_special_file(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write it ({error.strerror}). "
            "Check that its folder exists, is writable and has room."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def exclusive_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """It is made if need be. The lock dies with its holder."""
    import filelock

    folder, cure = Path(path), f"Give another {option('output')}."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".cloudrudder.lock", blocking=False)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{folder}: another run is using it. {cure}") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror}). {cure}") from error
    try:
        yield folder
    finally:
        lock.release()


class Kind:
    """A kind of output, with the test that tells a file of ours from a user's."""

    def __init__(self, name: str, recognises: Callable[[Path], bool]) -> None:
        """The name has its article, for messages."""
        self.name, self.recognises = name, recognises

    def check(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Call it before the long work. An empty file holds nothing to lose."""
        file = Path(path)
        try:
            _refuse_special_file(path)
            if not file.resolve().parent.is_dir():
                raise InputError(f"{path}: cannot write it. Name a file in a folder that exists.")
            is_free = force or not _holds_anything(file) or self.recognises(file)
        except InputError:
            raise
        except (OSError, *_BAD_BYTES):
            is_free = force
        if not is_free:
            raise InputError(
                f"{path}: this file is not {self.name} as cloudrudder wrote it, so it is left "
                f"alone. Give another name, or add {option('force', True)} to replace it."
            )

    def writing(
        self, path: str | os.PathLike[str], *, force: bool = False
    ) -> AbstractContextManager[BinaryIO]:
        """`replacing`, after `check`."""
        self.check(path, force=force)
        return replacing(path)


def opening_with(name: str, pattern: bytes) -> Kind:
    """Told by a regular expression for its first bytes."""
    return Kind(name, lambda path: bool(re.match(pattern, _head(path, _HEAD_BYTES), re.DOTALL)))


def sealed(name: str) -> Kind:
    """Text that people edit. It is ours for as long as it matches the checksum from `seal`."""

    def is_unedited(path: Path) -> bool:
        content = _head(path, _MOST_SEALED_BYTES)
        body = content[: content.rfind(b"\n", 0, -1) + 1]
        return content == body + as_bytes(_last_line(body, name))

    return Kind(name, is_unedited)


def seal(text: str, name: str) -> str:
    """The text, with a last line that is a comment in TOML, YAML, HAProxy and nginx."""
    body = text.removesuffix("\n") + "\n"
    return body + _last_line(as_bytes(body), name)


def unsealed(text: str) -> str:
    return re.sub(r"^# cloudrudder wrote this as .*Checksum.*\n?", "", text, flags=re.MULTILINE)


def _last_line(body: bytes, name: str) -> str:
    checksum = hashlib.sha256(body).hexdigest()[:12]
    return f"# cloudrudder wrote this as {name}. Checksum, to notice edits: {checksum}\n"


def check_folder(
    folder: Path, files: Mapping[str, Kind], pictures: Mapping[str, Kind], *, force: bool = False
) -> None:
    """By file name. `pictures` look like anyone's, so they are ours only beside one of `files`."""
    has_run = any(_holds_anything(folder / name) for name in files)
    for name, kind in {**files, **pictures}.items():
        if os.path.lexists(folder / name):
            own = kind if has_run else Kind(kind.name, lambda _: False)
            own.check(folder / name, force=force)


PLOT = opening_with("a plot", rb"\x89PNG.{,100}Software\x00Matplotlib")
REPORT = opening_with(
    "a report",
    r'<!doctype html>.{,500}<title>[^<]* · cloudrudder</title>\n<link rel="icon"'.encode(),
)


class Archive(Kind):
    """A kind of stored file: a zip of one JSON manifest and `.npy` arrays, never a pickle.

    Args:
        noun: Such as `policy`. The manifest holds it, so it must never change.
        version: The format that is written, and the newest that is read.
        cure: What to do about a file of another kind.
        repair: What to do about a damaged one, if that differs.
    """

    def __init__(self, noun: str, version: int, cure: str, repair: str = "") -> None:
        super().__init__(f"a {noun}", lambda path: _outline(path).get("kind") == self._tag)
        self._noun, self._tag, self._version = noun, f"cloudrudder {noun}", version
        self._cure, self._repair = cure, repair or cure

    def packed(self, tables: dict[str, Any], *, compress: bool = True) -> bytes:
        heading = {"kind": self._tag, "format_version": self._version}
        return pack(heading | tables, compress=compress)

    def save(
        self, path: str | os.PathLike[str], tables: dict[str, Any], *, force: bool = False
    ) -> None:
        with self.writing(path, force=force) as file:
            file.write(self.packed(tables))

    @contextmanager
    def opened(self, content: bytes, file: str) -> Iterator[dict[str, Any]]:
        """Its tables. A missing or malformed entry that the block meets counts as damage too."""
        with noticing_damage(file, self._noun, self._repair):
            outline = _outline(io.BytesIO(content)) if content.startswith(ZIP_SIGNATURE) else {}
            check_version(outline, self._version, file)
            if outline.get("kind") != self._tag:
                raise InputError(f"{file}: this is not {self.name}. {self._cure}")
            yield unpack(content)


@contextmanager
def noticing_damage(file: str, noun: str, repair: str) -> Iterator[None]:
    """For a block that reads what cloudrudder stored, and so expects every entry to be there."""
    try:
        yield
    except InputError:
        raise
    except (*_BAD_BYTES, *_BAD_ENTRY) as error:
        raise InputError(f"{file}: the {noun} is cut off or damaged ({error}). {repair}") from error


def pack(manifest: dict[str, Any], *, compress: bool = True) -> bytes:
    """Each array in the manifest becomes a member, which the manifest names."""
    members: dict[str, bytes] = {}

    def store(array: np.ndarray | np.generic) -> Any:
        if isinstance(array, np.generic):  # or a number would come back as an array
            return array.item()
        name, data = f"arrays/{len(members)}.npy", io.BytesIO()
        np.save(data, array, allow_pickle=False)
        members[name] = data.getvalue()
        return {_ARRAY: name}

    text = msgspec.json.format(msgspec.json.encode(manifest, enc_hook=store))
    content, method = io.BytesIO(), zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in {_MANIFEST: text, **members}.items():
            # A bare ZipInfo has a fixed date, so that equal contents give equal files.
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return content.getvalue()


def unpack(content: bytes) -> Any:
    """The manifest, with its arrays in their places."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:

        def load(table: dict[str, Any]) -> Any:
            if not isinstance(table.get(_ARRAY), str):
                return table
            return np.load(io.BytesIO(archive.read(table[_ARRAY])), allow_pickle=False)

        return json.loads(archive.read(_MANIFEST), object_hook=load)


def _outline(file: Path | BinaryIO) -> dict[str, Any]:
    """Any manifest, without its arrays, which a newer format may keep differently."""
    with zipfile.ZipFile(file) as archive:
        manifest = json.loads(archive.read(_MANIFEST)) if _MANIFEST in archive.namelist() else None
    return manifest if isinstance(manifest, dict) else {}


def _refuse_special_file(path: str | os.PathLike[str]) -> None:
    if Path(path).exists() and not Path(path).is_file():
        raise InputError(f"{path}: this is not a regular file. Give the name of a file to write.")


def _holds_anything(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _head(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)

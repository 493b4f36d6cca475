"""The one folder that holds everything written for Julia."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from cloudrudder.errors import SetupError
from cloudrudder.runtime.progress import announce


def cache_folder() -> Path:
    chosen = os.environ.get("CLOUDRUDDER_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("cloudrudder")


@contextmanager
def exclusive_cache() -> Iterator[Path]:
    """The cache folder, with other processes kept out. The lock dies with its holder."""
    import filelock  # slow to import, and a ready install never needs it

    folder = cache_folder()
    lock = filelock.FileLock(folder / "setup.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            announce("Waiting for another process that is setting up Julia.")
            lock.acquire()
    except OSError as error:
        raise SetupError(
            f"Cannot write to the cache folder {folder} ({error.strerror}). "
            "Set CLOUDRUDDER_CACHE to a writable folder with 2 GB free."
        ) from error
    try:
        yield folder
    finally:
        lock.release()

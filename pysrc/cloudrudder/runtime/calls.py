"""The one call path into Julia. `julia/CloudRudder/src/entry/table.jl` is its other side."""

import atexit
import ctypes
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import tomli_w
from numpy.typing import NDArray

from cloudrudder.errors import ExtensionError, JuliaError, SetupError
from cloudrudder.runtime import package
from cloudrudder.runtime.bridges import (
    Bridge,
    chosen_bridge,
    connect,
    is_ready_to_embed,
    juliacalls_thread,
    wrong_thread,
)
from cloudrudder.runtime.environment import Environment
from cloudrudder.runtime.libjulia import MOST_ENTRIES, read_entry_table
from cloudrudder.runtime.libraries import use_one_openssl
from cloudrudder.text import from_utf8

_ELEMENT_TYPES: dict[str, np.dtype[Any]] = {
    "f": np.dtype(np.float64),
    "s": np.dtype(np.float32),
    "i": np.dtype(np.int64),
    "b": np.dtype(np.uint8),
}
_LONGEST_MESSAGE = 4096
_EXTENSION_FAILED = -2


@dataclass(frozen=True)
class _Entry:
    name: str
    functions: tuple[Callable[[int, bytes], int], ...]
    """The one that releases the GIL, and the one that holds it."""
    buffers: list[tuple[np.dtype[Any], bool]]
    """The element type of each buffer, and whether Julia writes to it."""
    layout: struct.Struct

    def __call__(self, handle: int, *arrays: NDArray[Any]) -> int:
        fields: list[int] = []
        for array, (dtype, written) in zip(arrays, self.buffers, strict=True):
            flags = array.flags
            if array.dtype != dtype or not flags.c_contiguous or (written and not flags.writeable):
                needed = "contiguous, writable" if written else "contiguous"
                raise TypeError(
                    f"{self.name} needs a {needed} {dtype} array as buffer {len(fields) // 2 + 1}"
                )
            fields += (_address(array), array.size)
        return self.functions[_runtime.needs_gil()](handle, self.layout.pack(*fields))


def _address(array: NDArray[Any]) -> int:
    try:
        # Several times faster than `array.ctypes`, but only for writable, non-empty arrays.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


class _Runtime:
    """The state of this process's Julia."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.bridge: Bridge | None = None
        self.entries: dict[str, _Entry] = {}
        self.packages: set[str] = set()
        self.forked = self.has_environment = False
        self.gil_thread: int | None = None
        # Finalisers run at any time and on any thread, so they only note what to free.
        self.unused_handles: list[int] = []

    def start(self) -> Bridge:
        if self.forked:
            raise SetupError(
                "Julia cannot be used in a process that was forked after it started. Use the "
                "'spawn' start method: multiprocessing.get_context('spawn'), or for Gymnasium's "
                "make_vec, vector_kwargs={'context': 'spawn'}."
            )
        if self.bridge is None and chosen_bridge() == "juliacall":
            with redirect_stdout(sys.stderr):
                import juliacall  # noqa: F401 (whose hook may come back here)
        if self.bridge is None:
            self.take(connect())
        assert self.bridge is not None
        if self.bridge.only_thread not in (None, threading.get_ident()):
            raise wrong_thread()
        return self.bridge

    def take(self, bridge: Bridge) -> None:
        self.bridge = bridge
        self.add_entries(bridge.entries)
        if bridge.is_ours:
            if bridge.name == "juliacall" or (
                bridge.environment.exists and chosen_bridge() == "auto"
            ):
                use_environment(bridge.environment)
        elif (thread := juliacalls_thread()) is not None:
            note_juliacall(thread)

    def needs_gil(self) -> bool:
        """Tasks that wait on juliacall's thread may call Python, as a notebook's output does."""
        is_borrowed = self.bridge is not None and self.bridge.only_thread is not None
        return is_borrowed or self.gil_thread == threading.get_ident()

    def add_entries(self, addresses: dict[str, int]) -> None:
        types = ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p
        prototypes = ctypes.CFUNCTYPE(*types), ctypes.PYFUNCTYPE(*types)
        for label, address in addresses.items():
            name, letters = label.split(":")
            buffers = [(_ELEMENT_TYPES[letter.lower()], letter.isupper()) for letter in letters]
            functions = tuple(prototype(address) for prototype in prototypes)
            self.entries[name] = _Entry(
                name, functions, buffers, struct.Struct("Pq" * len(letters))
            )

    def raise_last_error(self, status: int) -> NoReturn:
        message = np.empty(_LONGEST_MESSAGE, np.uint8)
        length = self.entries["last_error"](0, message)
        text = from_utf8(message[:length].tobytes())
        if status == _EXTENSION_FAILED:
            file, line, text = text.split("\0", 2)
            raise ExtensionError(text, file, int(line))
        raise JuliaError(text)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.forked = self.bridge is not None or juliacalls_thread() is not None


_runtime = _Runtime()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runtime.after_fork)


def start() -> Bridge:
    """Start Julia unless it is running."""
    with _runtime.lock:
        return _runtime.start()


def exclusively() -> AbstractContextManager[Any]:
    """Keeps the calls of other threads out."""
    return _runtime.lock


def note_juliacall(thread: int | None = None) -> None:
    """It now shares this Julia, and was imported on that thread or else on this one."""
    _runtime.gil_thread = thread or threading.get_ident()
    # juliacall shuts Julia down at exit, which must not meet another thread's call.
    atexit.register(_runtime.lock.acquire)


def start_soon() -> None:
    """Start a ready Julia on another thread, while this one reads files. Never installs."""

    def attempt() -> None:
        # Whatever is wrong is raised again by the first real call.
        with suppress(SetupError):
            if is_ready_to_embed():
                start()

    if _runtime.bridge is None:
        threading.Thread(target=attempt).start()


def call(name: str, *arrays: NDArray[Any], handle: int = 0) -> int:
    """Run an entry point on the caller's arrays, which are not copied."""
    with _runtime.lock:
        _runtime.start()
        status = _runtime.entries[name](handle, *arrays)
        if status < 0:
            _runtime.raise_last_error(status)
        return status


def as_buffer(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(os.fsencode(text), np.uint8)


def load_package(name: str) -> None:
    """One of ours is compiled at its first use, and its entry points become callable."""
    with _runtime.lock:
        bridge = _runtime.start()
        if name == package.NAME or name in _runtime.packages:
            return
        if (is_ours := name in package.NAMES) or name in package.IMAGES:
            package.compile_package(bridge.environment.julia, name)
        for needed in package.needs(name):
            load_package(needed)
        if name in package.IMAGES:
            _set_paths({"load_path": [str(package.images_folder())], "depots": []})
        table = np.zeros(2 * MOST_ENTRIES if is_ours else 0, np.int64)
        call("load_package", as_buffer(name), table)
        _runtime.add_entries(read_entry_table(table.tolist()))
        _runtime.packages.add(name)


def use_environment(environment: Environment) -> None:
    """Let the running Julia find its packages. A project that the user activated stays active."""
    use_one_openssl()
    request: dict[str, Any] = {"load_path": environment.load_path, "depots": []}
    if start().is_ours and not _runtime.has_environment:
        request |= {"project": str(environment.base or environment.own)}
        request["depots"], _runtime.has_environment = environment.depots, True
    _set_paths(request)


def _set_paths(request: dict[str, Any]) -> None:
    call("set_paths", as_buffer(tomli_w.dumps(request)))


def active_project() -> Path | None:
    path = np.empty(_LONGEST_MESSAGE, np.uint8)
    length = call("active_project", path)
    return Path(os.fsdecode(path[:length].tobytes())).parent if length else None


def thread_count() -> int:
    """The threads that entry points may use: one, unless Julia handles its signals."""
    return call("thread_count")


def release_unused() -> int:
    """Free the Julia objects that Python has dropped. Returns how many are still alive."""
    with _runtime.lock:
        unused = [_runtime.unused_handles.pop() for _ in range(len(_runtime.unused_handles))]
        return call("release", np.array(unused, np.int64))


class Handle:
    """An object that an entry point creates. Julia keeps it for as long as this one lives."""

    def __init__(self, creator: str, *arrays: NDArray[Any], owner: "Handle | None" = None) -> None:
        release_unused()
        self._own(call(creator, *arrays, handle=owner.number if owner else 0))

    @classmethod
    def numbered(cls, number: int) -> "Handle":
        """Of an object that Julia keeps already."""
        (handle := cls.__new__(cls))._own(number)
        return handle

    def _own(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, _runtime.unused_handles.append, number)

    def call(self, name: str, *arrays: NDArray[Any]) -> int:
        return call(name, *arrays, handle=self.number)

    def bound(self, name: str) -> Callable[[], int]:
        """An entry point without buffers, for a loop that cannot spare a microsecond."""
        functions = _runtime.entries[name].functions

        def run() -> int:
            with _runtime.lock:
                _runtime.start()
                if (status := functions[_runtime.needs_gil()](self.number, b"")) < 0:
                    _runtime.raise_last_error(status)
                return status

        return run

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Julia handle means nothing in another process; pickle its data instead")

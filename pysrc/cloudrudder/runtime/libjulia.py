"""The few functions of Julia's C interface that starting needs."""

import ctypes
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from cloudrudder.errors import SetupError
from cloudrudder.text import from_utf8

MOST_ENTRIES = 256


def read_entry_table(table: Sequence[int]) -> dict[str, int]:
    """The address of each entry point by its label, from what `fill_entry_table` wrote."""
    rows = zip(table[0::2], table[1::2], strict=True)
    return {
        ctypes.string_at(label).decode(): address for address, label in rows if address and label
    }


class LibJulia:
    """Julia's runtime library. It is for starting, and after `step_aside` needs `entered`."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def _call(self, name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
        # Indexing gives a new function object, so that juliacall's own declarations stay intact.
        function = self._library[name]
        function.restype = returns
        return function(*(c_void_p(a) if isinstance(a, int) else a for a in arguments))

    def is_running(self) -> bool:
        return hasattr(self._library, "jl_is_initialized") and bool(
            self._call("jl_is_initialized", returns=c_int)
        )

    def owns_this_thread(self) -> bool:
        return self._call("jl_get_pgcstack") is not None

    def is_at_top_of_first_thread(self) -> bool:
        """Julia code further up the stack would have roots on it."""
        roots = self._call("jl_get_pgcstack")
        is_first = roots is not None and self._call("jl_threadid", returns=ctypes.c_int16) == 0
        return is_first and c_void_p.from_address(roots).value is None

    def executable(self) -> str:
        bindir = self._global(self._base("Sys"), "BINDIR")
        return str(
            Path(os.fsdecode(self._call("jl_string_ptr", bindir, returns=c_char_p)), "julia")
        )

    def initialise(self, command: list[str], bindir: str, image: str) -> None:
        words = (c_char_p * len(command))(*map(os.fsencode, command))
        count, rest = c_int(len(command)), ctypes.cast(words, ctypes.POINTER(c_char_p))
        self._call("jl_parse_opts", ctypes.byref(count), ctypes.byref(rest), returns=None)
        has_1_12_name = hasattr(self._library, "jl_init_with_image_file")
        name = "jl_init_with_image_file" if has_1_12_name else "jl_init_with_image"
        self._call(name, os.fsencode(bindir), os.fsencode(image), returns=None)

    def _global(self, module: int, name: str) -> int:
        return int(self._call("jl_get_global", module, self._call("jl_symbol", name.encode())))

    def _module(self, name: str) -> int:
        return c_void_p.in_dll(self._library, f"jl_{name}_module").value or 0

    def _base(self, name: str) -> int:
        return self._global(self._module("base"), name)

    def _apply(self, function: int, *arguments: int) -> int:
        result = self._call(f"jl_call{len(arguments)}", function, *arguments)
        if result is None:
            exception = self._call("jl_exception_occurred")
            text = self._call("jl_call2", self._base("sprint"), self._base("showerror"), exception)
            message = self._call("jl_string_ptr", text, returns=c_char_p) if text else b"?"
            raise SetupError(
                f"Julia could not load the core: {from_utf8(message)}\nRun `cloudrudder doctor`."
            )
        return int(result)

    def push_path(self, variable: str, folder: os.PathLike[str]) -> None:
        """Add a folder to the end of `LOAD_PATH` or `DEPOT_PATH`."""
        push, paths = self._base("push!"), self._base(variable)
        self._apply(push, paths, self._call("jl_cstr_to_string", os.fsencode(folder)))

    def load_entries(self, package: str) -> dict[str, int]:
        """Load a package, and give the address of each entry point by its label.

        Evaluating `using` would cost a fifth of a second to compile Julia's parser.
        """
        symbol = self._call("jl_symbol", package.encode())
        module = self._apply(self._base("require"), self._module("main"), symbol)
        # A first call moves this thread to the world in which the package's names exist.
        fill = self._apply(
            self._base("getglobal"), module, self._call("jl_symbol", b"fill_entry_table")
        )
        table = (c_void_p * (2 * MOST_ENTRIES))()
        self._apply(fill, self._call("jl_box_voidpointer", table))
        return read_entry_table(list(table))

    def step_aside(self) -> None:
        """Let Julia's collector and event loop run while this thread is in Python.

        Without this, a call from another thread hangs at its first collection or I/O. C functions
        of Julia's, such as our entry points and juliacall's, may still be called from any thread.
        """
        self._call("jl_enter_threaded_region", returns=None)
        self._internal().jl_gc_safe_enter()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """For Julia's C interface, on any thread. No collection can run on another meanwhile."""
        internal = self._internal()
        if not self.owns_this_thread():
            self._call("jl_adopt_thread")
            internal.jl_gc_safe_enter()
        state = internal.jl_gc_unsafe_enter()
        try:
            yield
        finally:
            internal.jl_gc_unsafe_leave(state)

    def _internal(self) -> ctypes.CDLL:
        """Only this library exports the collector's states."""
        name = "libjulia-internal" + (".dylib" if sys.platform == "darwin" else ".so")
        return ctypes.CDLL(str(Path(self._library._name).parent / "julia" / name))

"""Clashes between Julia and the shared libraries that Python has loaded first.

A process holds one copy of each library. If Python's is older than Julia was built against,
Julia fails with a missing symbol version.
"""

import ctypes
import mmap
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from cloudrudder.runtime.locate import Julia


@dataclass(frozen=True)
class _Shared:
    name: str
    symbol_prefix: bytes
    needed_by: tuple[str, ...]
    consequence: str


_SHARED = (
    _Shared(
        "libstdc++.so.6",
        b"GLIBCXX_",
        ("libjulia-internal.so", "libjulia-codegen.so", "libLLVM.so"),
        "Julia cannot start",
    ),
    _Shared(
        "libcrypto.so.3",
        b"OPENSSL_",
        ("libssl.so.3",),
        "Julia code that loads OpenSSL (Pkg, Downloads) may fail; the core loads none",
    ),
)


@dataclass(frozen=True)
class Clash:
    library: str
    problem: str
    cure: str
    is_fatal: bool


def use_one_openssl() -> bool:
    """Have Julia's packages use Python's OpenSSL, which they cannot replace. False if that fails.

    Julia asks for libraries by name, and takes those that are loaded. Its own libssl would need
    its own libcrypto, and its libcurl a newer libssl than the system's libcurl does.
    """
    import ssl

    if sys.platform == "linux" and (3, 0) <= ssl.OPENSSL_VERSION_INFO < (3, 5):
        try:
            ctypes.CDLL("libcurl.so.4")
        except OSError:
            return False
    return True


def open_clashes(julia: Julia) -> str:
    """Those that may have kept a package from loading, with their cures."""
    is_cured, clashes = use_one_openssl(), find_clashes(julia, loaded_libraries())
    return "\n".join(f"{one.problem} {one.cure}" for one in clashes if one.is_fatal or not is_cured)


def loaded_libraries() -> list[Path]:
    """The shared libraries in this process. Only Linux lists them, and only there do they clash."""
    maps = Path("/proc/self/maps")
    lines = maps.read_text().splitlines() if maps.exists() else []
    return sorted({Path(line[line.index("/") :]) for line in lines if ".so" in line})


def find_clashes(julia: Julia, loaded: list[Path]) -> list[Clash]:
    private = julia.private_libraries
    clashes = []
    for shared in _SHARED:
        host = next((path for path in loaded if path.name.startswith(shared.name)), None)
        if host is None:
            continue
        offered = _newest_version(host, shared.symbol_prefix)
        needed = max(
            _newest_version(private / name, shared.symbol_prefix) for name in shared.needed_by
        )
        if offered < needed:
            prefix = shared.symbol_prefix.decode()
            clashes.append(
                Clash(
                    shared.name,
                    f"Python loaded {host}, which offers {prefix}{_dotted(offered)}, but Julia "
                    f"needs {prefix}{_dotted(needed)}. {shared.consequence}.",
                    f"Start Python with LD_PRELOAD={private / shared.name}",
                    is_fatal=shared is _SHARED[0],
                )
            )
    return clashes


def _newest_version(library: Path, prefix: bytes) -> tuple[int, ...]:
    pattern = re.compile(prefix + rb"(\d+(?:\.\d+)+)\x00")
    try:
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            names = pattern.findall(data)
    except (OSError, ValueError):
        return ()
    return max((tuple(map(int, name.split(b"."))) for name in names), default=())


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version)) or "nothing"

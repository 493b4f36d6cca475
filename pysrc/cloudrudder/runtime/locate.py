"""Finding a Julia that is already on this machine."""

import hashlib
import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from cloudrudder.documents import replacing
from cloudrudder.errors import InputError, SetupError
from cloudrudder.runtime.cache import cache_folder

_PACKAGE = Path(__file__).parent.parent
OLDEST_VERSION: str = json.loads((_PACKAGE / "juliapkg.json").read_text())["julia"]


@dataclass(frozen=True)
class Julia:
    """An installation, as it describes itself."""

    version: str
    bindir: str
    library: str
    image: str

    @property
    def executable(self) -> str:
        return str(Path(self.bindir) / "julia")

    @property
    def private_libraries(self) -> Path:
        return Path(self.library).parent / "julia"

    @property
    def is_suitable(self) -> bool:
        return _release(self.version) >= _release(OLDEST_VERSION)


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def install_prefix() -> Path:
    return cache_folder() / "julia"


def install_marker() -> Path:
    """Written last, so that an install that was killed midway does not count."""
    return install_prefix() / "installed"


def find_julia() -> Julia | None:
    """`CLOUDRUDDER_JULIA`, else a suitable `julia` on the path, else the one in the cache."""
    if chosen := os.environ.get("CLOUDRUDDER_JULIA"):
        julia = describe(chosen)
        if julia and julia.is_suitable:
            return julia
        problem = f"is Julia {julia.version}" if julia else "does not run as Julia"
        raise SetupError(
            f"CLOUDRUDDER_JULIA={chosen} {problem}. Point it at the executable of Julia "
            f"{OLDEST_VERSION} or newer, or unset it to have Julia installed."
        )
    on_path = shutil.which("julia")
    if on_path and (julia := describe(on_path)) and julia.is_suitable:
        return julia
    return describe(str(install_prefix() / "bin" / "julia")) if install_marker().exists() else None


def describe(executable: str) -> Julia | None:
    """Ask an executable where its library is. That takes a while, so the answer is kept."""
    try:
        real = Path(shutil.which(executable) or executable).resolve(strict=True)
    except OSError:
        return None
    identity = hashlib.sha256(os.fsencode(f"{real} {real.stat().st_mtime_ns}")).hexdigest()
    note = cache_folder() / "found" / f"{identity[:16]}.json"
    with suppress(OSError, ValueError, TypeError):
        julia = Julia(**json.loads(note.read_bytes()))
        if Path(julia.library).exists():
            return julia
    script = Path(__file__).with_name("describe.jl")
    command = [executable, "--startup-file=no", "--compile=min", "-O0", str(script)]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=120, stdin=subprocess.DEVNULL)
        julia = Julia(*os.fsdecode(answer.stdout).split("\0"))
    except (OSError, subprocess.TimeoutExpired, TypeError):
        return None
    with suppress(OSError, InputError):
        note.parent.mkdir(parents=True, exist_ok=True)
        with replacing(note) as file:
            file.write(json.dumps(asdict(julia)).encode())
    return julia

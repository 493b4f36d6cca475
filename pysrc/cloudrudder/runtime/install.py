"""Installing Julia into the cache."""

import asyncio
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

from cloudrudder.errors import SetupError
from cloudrudder.runtime.cache import exclusive_cache
from cloudrudder.runtime.locate import (
    OLDEST_VERSION,
    Julia,
    find_julia,
    install_marker,
    install_prefix,
)
from cloudrudder.runtime.progress import Status, announce, working

_VERSION = "1.12"
_CONDA_PLATFORMS = {("Linux", "x86_64"), ("Darwin", "x86_64")}
_BY_HAND = (
    f"Install Julia {OLDEST_VERSION} or newer (https://julialang.org/downloads) and put it on the "
    "path or name it in CLOUDRUDDER_JULIA, or run `cloudrudder setup` where there is a network."
)


def find_or_install_julia() -> Julia:
    if julia := find_julia():
        return julia
    with exclusive_cache() as cache:
        # Another process may have installed it while this one waited.
        if find_julia() is None:
            _install(install_prefix(), cache / "downloads")
    if julia := find_julia():
        return julia
    raise SetupError(f"The Julia installed in {install_prefix()} does not run here. {_BY_HAND}")


def _install(prefix: Path, downloads: Path) -> None:
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    from_conda = (platform.system(), platform.machine()) in _CONDA_PLATFORMS
    source = "conda-forge (about 260 MB)" if from_conda else "julialang-s3.julialang.org"
    announce(f"No suitable Julia was found. Downloading Julia {_VERSION} from {source} to {prefix}")
    try:
        with working("Installing Julia") as status:
            if from_conda:
                _install_from_conda_forge(prefix, downloads, status)
            else:
                _install_official_binary(prefix)
        install_marker().touch()
    except Exception as error:  # neither installer has one base class for its failures
        reason = " ".join(str(error).split())
        raise SetupError(f"Installing Julia failed: {reason}\n{_BY_HAND}") from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


def _install_from_conda_forge(prefix: Path, downloads: Path, status: Status) -> None:
    import rattler
    from rattler.install import InstallerReporter

    class Downloads(InstallerReporter):
        def __init__(self, total: int) -> None:
            self._total = total
            self._received: list[int] = []

        def on_download_start(self, cache_entry: int) -> int:
            self._received.append(0)
            return len(self._received) - 1

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            self._received[download_idx] = progress
            status.detail = f", {sum(self._received) / 1e6:.0f} of {self._total / 1e6:.0f} MB"

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"julia {_VERSION}.*"],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        # mypy takes the do-nothing defaults of the other callbacks for abstract methods.
        reporter = Downloads(sum(r.size or 0 for r in records))  # type: ignore[abstract]
        await rattler.install(records, prefix, downloads / "packages", reporter=reporter)

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(fetch())
    else:
        # A notebook's thread already runs an event loop, and cannot run a second.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, fetch()).result()


def _install_official_binary(prefix: Path) -> None:
    from juliapkg.compat import Compat
    from juliapkg.install_julia import best_julia_version, install_julia

    with redirect_stdout(sys.stderr):
        _, release = best_julia_version(Compat.parse(f"~{_VERSION}"))
        install_julia(release, str(prefix))

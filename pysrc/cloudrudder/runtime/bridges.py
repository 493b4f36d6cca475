"""The two ways to a running Julia: embed one, or attach to one that juliacall or a host started."""

import ctypes
import os
import shlex
import sys
import threading
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass

from cloudrudder.errors import SetupError
from cloudrudder.runtime import package
from cloudrudder.runtime.environment import Environment, juliacalls_environment
from cloudrudder.runtime.guest import as_a_guest
from cloudrudder.runtime.libjulia import LibJulia
from cloudrudder.runtime.locate import Julia, describe, find_julia
from cloudrudder.runtime.variables import with_variables

_BRIDGES = ("auto", "juliacall", "embedded")
_juliacalls_thread: int | None = None
"""The thread that imported juliacall, once it has stepped aside for the others."""
_are_packages_shown = False


@dataclass(frozen=True)
class Bridge:
    name: str
    library: LibJulia
    environment: Environment
    entries: dict[str, int]
    """The address of each entry point, by its label."""
    is_ours: bool = True
    """Whether cloudrudder started this Julia."""
    only_thread: int | None = None
    """The one thread that may call, where the host cannot be made to step aside."""


def chosen_bridge() -> str:
    choice = os.environ.get("CLOUDRUDDER_BRIDGE") or "auto"
    if choice not in _BRIDGES:
        raise SetupError(f"CLOUDRUDDER_BRIDGE={choice} is not one of {', '.join(_BRIDGES)}.")
    return "juliacall" if sys.platform == "win32" else choice


def connect() -> Bridge:
    """A Julia that already runs wins: two cannot."""
    if (running := running_julia()) is not None:
        return _attach(running)
    environment = find_environment() or Environment(ready_julia())
    package.compile_package(environment.julia)
    if threading.current_thread() is threading.main_thread():
        return _embed(environment)
    return _embed_on_a_lasting_thread(environment)


def find_environment() -> Environment | None:
    """What Julia would be started with, or None if that is not installed yet."""
    theirs = None if chosen_bridge() == "embedded" else juliacalls_environment()
    if theirs and not os.environ.get("CLOUDRUDDER_JULIA"):
        return theirs
    if (julia := find_julia()) is None:
        return None
    return theirs if theirs and theirs.julia == julia else Environment(julia)


def is_ready_to_embed() -> bool:
    if chosen_bridge() == "juliacall" or running_julia():
        return False
    environment = find_environment()
    return environment is not None and package.is_compiled(environment.julia)


def ready_julia() -> Julia:
    """A Julia with the core compiled for it. Installs and compiles what is missing."""
    julia = find_julia()
    if julia is None:
        from cloudrudder.runtime.install import find_or_install_julia

        julia = find_or_install_julia()
    package.compile_package(julia)
    return julia


def _juliacalls_julia() -> LibJulia | None:
    config = getattr(sys.modules.get("juliacall"), "CONFIG", {})
    return LibJulia(config["lib"]) if config.get("inited") and "lib" in config else None


def running_julia() -> LibJulia | None:
    if (library := _juliacalls_julia()) or sys.platform == "win32":
        return library
    in_process = LibJulia(ctypes.PyDLL(None))
    return in_process if in_process.is_running() else None


def meet_juliacall() -> None:
    """Show our packages to the Julia that juliacall started, and open it to other threads.

    Only its own thread can do that, and only while no Julia code waits on that thread's stack.
    """
    global _juliacalls_thread
    library = _juliacalls_julia()
    if library and _juliacalls_thread is None and library.is_at_top_of_first_thread():
        _show_packages(library)
        # Julia stops threads for its collector by a fault, which crashes without its handlers.
        handles_signals = sys.modules["juliacall"].CONFIG.get("opt_handle_signals") == "yes"
        if sys.platform != "win32" and handles_signals:
            library.step_aside()
            _juliacalls_thread = threading.get_ident()


def juliacalls_thread() -> int | None:
    return _juliacalls_thread


def _show_packages(library: LibJulia) -> None:
    global _are_packages_shown
    if _are_packages_shown:
        return
    _are_packages_shown = True
    library.push_path("LOAD_PATH", package.source_folder().parent)
    # Last, so that the host's own stays first. It must stay, for extensions to find the core.
    library.push_path("DEPOT_PATH", package.depot_folder())


def _attach(library: LibJulia) -> Bridge:
    meet_juliacall()
    is_shared = _juliacalls_thread is not None
    if not is_shared and not library.owns_this_thread():
        raise wrong_thread()
    with library.entered() if is_shared else nullcontext():
        _show_packages(library)
        executable = library.executable()
        if not (julia := describe(executable)) or not julia.is_suitable:
            raise SetupError(
                f"This process already runs {executable}, which is too old for cloudrudder. Import "
                "cloudrudder before juliacall, or give juliacall a newer Julia."
            )
        package.compile_package(julia)
        entries = library.load_entries(package.NAME)
    name = "juliacall" if "juliacall" in sys.modules else "attached"
    only_thread = None if is_shared else threading.get_ident()
    return Bridge(name, library, Environment(julia), entries, False, only_thread)


def wrong_thread() -> SetupError:
    return SetupError(
        "Another library started Julia, so only the thread that started it can use it. Call from "
        "that thread, or import cloudrudder before that library. If it is juliacall, setting "
        "PYTHON_JULIACALL_HANDLE_SIGNALS=yes does too."
    )


def _embed(environment: Environment) -> Bridge:
    julia, threads = environment.julia, os.environ.get("JULIA_NUM_THREADS") or "auto"
    options = shlex.split(os.environ.get("CLOUDRUDDER_JULIA_OPTIONS", ""))
    command = [julia.executable, *package.julia_options(), "--handle-signals=yes"]
    command += [f"--threads={threads}", *options]
    with with_variables(package.julia_environment()):
        try:
            library = LibJulia(ctypes.CDLL(julia.library, mode=ctypes.RTLD_GLOBAL))
        except OSError as error:
            raise SetupError(f"Cannot load Julia: {error}\nRun `cloudrudder doctor`.") from error
        with as_a_guest():
            library.initialise(command, julia.bindir, julia.image)
        entries = library.load_entries(package.NAME)
        library.step_aside()
    is_juliacalls = chosen_bridge() != "embedded" and environment.has("PythonCall")
    return Bridge("juliacall" if is_juliacalls else "embedded", library, environment, entries)


def _embed_on_a_lasting_thread(environment: Environment) -> Bridge:
    """Julia's first thread must outlive it, which a caller's worker thread would not."""
    outcome: Future[Bridge] = Future()

    def host() -> None:
        try:
            outcome.set_result(_embed(environment))
        except Exception as error:
            outcome.set_exception(error)
        threading.Event().wait()

    threading.Thread(target=host, name="julia", daemon=True).start()
    return outcome.result()

"""One Julia for cloudrudder and juliacall. `juliacall_hook` comes here when that is imported."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from cloudrudder.errors import SetupError
from cloudrudder.runtime import calls, sciml
from cloudrudder.runtime.adding import Requirements, add_packages, is_added, require_registry
from cloudrudder.runtime.bridges import (
    find_environment,
    meet_juliacall,
    ready_julia,
    running_julia,
)
from cloudrudder.runtime.environment import Environment, option
from cloudrudder.runtime.guest import as_a_guest
from cloudrudder.runtime.libraries import open_clashes, use_one_openssl
from cloudrudder.runtime.locate import describe
from cloudrudder.runtime.variables import with_variables

_PREFIX = "PYTHON_JULIACALL_"
_NOT_FOR_JULIA = (f"{_PREFIX}AUTOLOAD_IPYTHON_EXTENSION",)


def juliacalls_requirements() -> Requirements:
    """PythonCall, and what PySR and other Python packages list in their `juliapkg.json`."""
    from juliapkg.deps import find_requirements

    with redirect_stdout(io.StringIO()):
        wanted = {one.name: one.depsdict() for one in find_requirements()[1]}
    # This bound only avoids a clash, and `use_one_openssl` does that without an older Julia.
    wanted.pop("OpenSSL_jll", None)
    # Told which Python to use, PythonCall leaves CondaPkg unloaded.
    wanted.setdefault("PythonCall", {}).setdefault("preferences", {})["exe"] = _this_python()
    return wanted


def _this_python() -> str:
    """One name for `python` and `python3`, since another would compile PythonCall again."""
    names = Path(sys.executable).parent.glob("python*")
    return min(
        (str(one) for one in names if one.exists() and one.samefile(sys.executable)),
        default=sys.executable,
    )


@contextmanager
def juliacall_starting() -> Iterator[None]:
    """Around the code of juliacall's module, which starts Julia unless that runs."""
    if option("juliacall", "init") == "no":
        yield
        return
    with calls.exclusively():
        is_free = running_julia() is None
        # Julia's first thread must outlive it, so only the main thread may be that.
        if is_free and threading.current_thread() is threading.main_thread():
            with _starting_by_itself():
                yield
            meet_juliacall()
        else:
            with _joining(is_free):
                yield


def _is_left_to_juliapkg() -> bool:
    """Whether the user has told juliapkg or juliacall what to use."""
    libraries, names = ("juliapkg", "juliacall"), ("exe", "project")
    return any(option(library, name) for library in libraries for name in names)


def _with_pythoncall(environment: Environment | None) -> Environment:
    wanted = juliacalls_requirements()
    if environment is None:
        require_registry(wanted)  # before Julia is downloaded for nothing
        environment = Environment(ready_julia())
    if not is_added(environment, wanted):
        add_packages(environment, wanted)
    return environment


def install_sciml() -> None:
    """All that `to_julia` and the package extensions need. Done again, it repairs them."""
    environment, optional = find_environment(), sciml.optional_packages()
    wanted = (
        optional if environment and environment.base else {**juliacalls_requirements(), **optional}
    )
    require_registry(wanted)
    add_packages(environment or Environment(ready_julia()), wanted, list(optional))


def _choice(environment: Environment) -> dict[str, str]:
    project = environment.base or environment.own
    return {f"{_PREFIX}EXE": environment.julia.executable, f"{_PREFIX}PROJECT": str(project)}


@contextmanager
def _starting_by_itself() -> Iterator[None]:
    """With the user's own options for juliacall, and else with all that an embedded Julia has."""
    threads = os.environ.get("JULIA_NUM_THREADS") or "auto"
    usual = {f"{_PREFIX}THREADS": threads, f"{_PREFIX}HANDLE_SIGNALS": "yes"}
    if option("juliacall", "handle_signals") == "no":  # threads would crash
        usual = {}
    variables = {name: value for name, value in usual.items() if name not in os.environ}
    environment = find_environment()
    if _is_left_to_juliapkg() or (environment and environment.base):
        _resolve_juliapkg()  # before Ctrl-C is out of reach
    else:
        environment = _with_pythoncall(environment)
        depots = os.pathsep.join([*environment.depots, ""])
        variables |= _choice(environment) | {"JULIA_DEPOT_PATH": depots}
    use_one_openssl()
    with with_variables(variables), _explained(environment), as_a_guest():
        yield


@contextmanager
def _joining(is_free: bool) -> Iterator[None]:
    """Julia ignores a second start, so juliacall only loads PythonCall."""
    if is_free and not ((found := find_environment()) and found.base):
        _with_pythoncall(found)
    bridge = calls.start()
    if not bridge.is_ours:
        raise SetupError(
            "juliacall cannot be imported, since another library has started the Julia that "
            "cloudrudder uses. Import juliacall first."
        )
    environment = bridge.environment
    if environment.base is None:
        calls.use_environment(_with_pythoncall(environment))
    elif (chosen := _resolve_juliapkg()) and describe(chosen) != environment.julia:
        raise SetupError(
            f"juliacall has just moved to {chosen}, but cloudrudder already runs the Julia in "
            f"{environment.julia.bindir}, and a process holds only one. Start Python again."
        )
    # juliacall sets Julia's options anew, so they must come out as they are.
    unset = {name: None for name in os.environ if name.startswith(_PREFIX)}
    variables = {name: None for name in unset if name not in _NOT_FOR_JULIA} | _choice(environment)
    variables |= {f"{_PREFIX}HANDLE_SIGNALS": "yes", f"{_PREFIX}SYSIMAGE": environment.julia.image}
    with with_variables(variables), _explained(environment), bridge.library.entered():
        yield
    calls.note_juliacall()


def _resolve_juliapkg() -> str:
    """What juliacall would do first. Gives the Julia that juliapkg chose, if it has the choice."""
    if option("juliacall", "exe"):
        return ""
    import juliapkg

    try:
        with redirect_stdout(sys.stderr):
            return str(juliapkg.executable())
    except Exception as error:  # juliapkg raises plain Exception
        raise SetupError(
            f"juliapkg could not set up juliacall for cloudrudder: {error}\nIt needs Julia's "
            "package registry. cloudrudder works without juliacall, unless you ask for it."
        ) from error


@contextmanager
def _explained(environment: Environment | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # juliacall raises plain Exception
        cure = (
            environment and open_clashes(environment.julia)
        ) or "Julia's own message is above. Run `cloudrudder doctor`."
        raise SetupError(f"juliacall did not start beside cloudrudder: {error}\n{cure}") from error

import importlib.util
import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import cloudrudder as cr
from benchmarks.reference.system import Application, Host, Service
from benchmarks.reference.truth import Reference
from cloudrudder.cli import main
from cloudrudder.runtime.bridges import find_environment, ready_julia
from cloudrudder.testbed.children import require_extra
from tests.recording import two_tier, write_otlp

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # The threads of torch and BLAS spin while they wait, which is very slow on cores in use.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # No test may download a Julia package.
    os.environ.setdefault("JULIA_PKG_OFFLINE", "true")


def pytest_addoption(parser):
    parser.addoption(
        "--passed",
        type=Path,
        metavar="FILE",
        help="Leave out the tests that FILE lists, and add to it those that pass.",
    )


def pytest_collection_modifyitems(config, items):
    if (file := config.getoption("passed")) and file.exists():
        passed = set(file.read_text("utf-8").split("\n"))
        config.hook.pytest_deselected(items=[one for one in items if one.nodeid in passed])
        items[:] = [one for one in items if one.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if (file := config.getoption("passed")) and not hasattr(config, "workerinput"):
        with file.open("a", encoding="utf-8") as names:
            names.writelines(f"{one.nodeid}\n" for one in terminalreporter.stats.get("passed", ()))


def _missing(reason):
    if os.environ.get("CLOUDRUDDER_NO_SKIPS"):
        pytest.fail(f"CI must not skip this: {reason}")
    pytest.skip(reason)


def require_program(name):
    """On the PATH alone, so that CI's first pass can hide it."""
    return shutil.which(name) or _missing(f"{name} is not on the PATH")


@pytest.fixture(scope="session")
def real_traces():
    """Other people's recordings, which may not be redistributed. See docs/development.md."""
    if not os.environ.get("CLOUDRUDDER_DATA"):
        _missing("CLOUDRUDDER_DATA is not set")
    return Path(os.environ["CLOUDRUDDER_DATA"]) / "traces"


@pytest.fixture(scope="session")
def require():
    def check(module):
        if importlib.util.find_spec(module) is None:
            _missing(f"{module} is not installed")

    return check


@pytest.fixture(scope="session")
def require_testbed():
    def check(proxy="haproxy"):
        require_program(proxy)
        try:
            require_extra()
        except cr.SetupError as error:
            _missing(str(error))

    return check


@pytest.fixture(scope="session")
def two_tier_spans():
    return two_tier(requests=4000)


@pytest.fixture(scope="session")
def two_tier_file(tmp_path_factory, two_tier_spans):
    return write_otlp(tmp_path_factory.mktemp("traces") / "two_tier.json", two_tier_spans)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The accuracy benchmark's simulator, which is fast enough for long runs."""
    with closing(Reference(ready_julia().executable, tmp_path_factory.mktemp("truths"))) as one:
        yield one


@pytest.fixture(scope="session")
def measured(reference, tmp_path_factory):
    """An application for it, with parallel calls and uneven hosts, and a fit to its traces."""

    def service(name, hosts, means, calls=()):
        return Service(name, hosts, 1, False, False, 0.0, means, 0.5, list(calls))

    near, far = Host("near", 2, 1.0, 0.4, 0.001, 3), Host("far", 4, 0.9, 0.6, 0.01, 1)
    both = [{"service": 1, "chance": 1.0}, {"service": 2, "chance": 1.0}]
    services = [
        service("web", [Host("web", 2, 1.0, 1.0, 0.0, 0)], [0.015, 0.005], [both]),
        service("api", [near, far], [0.1]),
        service("cache", [Host("cache", 2, 1.0, 1.0, 0.001, 0)], [0.025]),
    ]
    application = Application(0, "sharing", 30.0, services)
    file = tmp_path_factory.mktemp("traces") / "f.json"
    reference.record(application, 600, file)
    return application, cr.fit(cr.read_traces(file))


@pytest.fixture
def fit(tmp_path):
    def run(spans, cores=None, balancer=None, **options):
        table = cr.read_traces(write_otlp(tmp_path / "f", spans), **options)
        return cr.fit(table, cores=cores, balancer=balancer)

    return run


@pytest.fixture(scope="session")
def fitted(two_tier_file):
    return cr.fit(cr.read_traces(two_tier_file))


@pytest.fixture(scope="session")
def ext():
    return cr.julia.include(Path(__file__).with_name("extensions.jl"))


@pytest.fixture(scope="session")
def retries():
    return cr.julia.include(Path(__file__).parents[1] / "examples/retry_queue.jl").RetryQueue


@pytest.fixture(scope="session")
def small_tasks():
    root = Path(__file__).parents[1]
    files = (root / "tests/environments.jl", root / "examples/admission.jl")
    return [identifier for file in files for identifier in cr.envs.register(file)]


@pytest.fixture(scope="session")
def require_learning(require):
    for module in ("torch", "stable_baselines3", "sb3_contrib"):
        require(module)


@pytest.fixture(scope="session")
def require_namespace():
    """What to put before a command, so that it has no network but its own loopback."""
    prefix = ["unshare", "--net", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        _missing("unshare cannot make a network namespace")
    return prefix


@pytest.fixture(scope="session")
def system_data(real_traces):
    return real_traces.parent / "systems"


@pytest.fixture(scope="session")
def in_julia():
    """Functions that change Julia objects, as a user would through juliacall."""
    return cr.julia.include(Path(__file__).with_name("exchange.jl"))


@pytest.fixture(scope="session")
def installed():
    """Gives the Julia environment, which has those packages. Our CI cannot install them."""

    def check(*names):
        found = find_environment()
        for name in names:
            if not (found and found.has(name)):
                end = pytest.fail if os.environ.get("CLOUDRUDDER_NEEDS_SCIML") else pytest.skip
                end(f"{name} is not installed; see `cloudrudder setup --sciml`")
        return found

    return check


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        strict = (
            json.loads(out, parse_constant=pytest.fail) if "--json" in arguments and out else None
        )
        return SimpleNamespace(code=stop.value.code, out=out, err=err, json=strict)

    return run

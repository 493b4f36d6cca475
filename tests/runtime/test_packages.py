"""Installing and finding packages. A registry of one toy package stands in for Julia's."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from cloudrudder.runtime import checks, package, sciml
from cloudrudder.runtime import environment as environments
from cloudrudder.runtime.environment import Environment
from tests.proxies.live.running import wait_until
from tests.runtime.test_first_use import fake_julia

UUID = "7d2b6b0c-6f0c-4c6e-9b5e-0c6a3a1f0e11"
SOURCE = """
module Greeting
haskey(ENV, "BEGUN") && (touch(ENV["BEGUN"]); sleep(300))
const WORD = "hello {version}"
end
"""
GREET = """
from cloudrudder import runtime
runtime.use_packages(["Greeting"])
with open(__file__ + ".jl", "w") as file:
    file.write("import Greeting; const word = Greeting.WORD")
print(cr.julia.include(file.name).word)
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """A depot whose registry has Greeting 1.0.0 and 1.1.0."""
    depot = tmp_path_factory.mktemp("depot")
    repository, entry, versions = depot / "repository", depot / "registries/Toy/Greeting", {}
    (repository / "src").mkdir(parents=True)
    entry.mkdir(parents=True)

    def git(*words):
        command = ["git", "-C", repository, "-c", "user.name=x", "-c", "user.email=x@invalid"]
        return subprocess.check_output([*command, *words], text=True).strip()

    git("init", "--quiet")
    for version in ("1.0.0", "1.1.0"):
        project = {"name": "Greeting", "uuid": UUID, "version": version}
        (repository / "Project.toml").write_text(tomli_w.dumps(project))
        (repository / "src/Greeting.jl").write_text(SOURCE.format(version=version))
        git("add", ".")
        git("commit", "--quiet", "--message", version)
        versions[version] = {"git-tree-sha1": git("rev-parse", "HEAD^{tree}")}
    index = {
        "name": "Toy",
        "uuid": UUID[:-1] + "2",
        "packages": {UUID: {"name": "Greeting", "path": "Greeting"}},
    }
    (entry.parent / "Registry.toml").write_text(tomli_w.dumps(index))
    (entry / "Package.toml").write_text(
        tomli_w.dumps({"name": "Greeting", "uuid": UUID, "repo": str(repository)})
    )
    (entry / "Versions.toml").write_text(tomli_w.dumps(versions))
    return depot, versions


@pytest.fixture
def machine(tmp_path, julia):
    """Variables for a cache with only the compiled core, no registry, and a dead package server."""
    depot = tmp_path / "cache/depot"
    (depot / "compiled").mkdir(parents=True)
    (depot / "ready").symlink_to(package.depot_folder() / "ready")
    for core in package.depot_folder().glob(f"compiled/*/{package.NAME}"):
        (depot / "compiled" / core.parent.name).mkdir()
        (depot / "compiled" / core.parent.name / core.name).symlink_to(core)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    return {
        "CLOUDRUDDER_CACHE": str(depot.parent),
        "CLOUDRUDDER_JULIA": julia.executable,
        "CLOUDRUDDER_BRIDGE": "auto",
        "JULIA_DEPOT_PATH": str(tmp_path / "users_depot"),
        "JULIA_PKG_SERVER": f"http://127.0.0.1:{port}",
        "JULIA_PKG_OFFLINE": "",
        "no_proxy": "*",
    }


@pytest.fixture
def with_registry(machine, registry):
    return machine | {"JULIA_DEPOT_PATH": str(registry[0]), "JULIA_PKG_SERVER": ""}


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_a_package_is_installed_once_into_the_cache_by_our_julia(python, with_registry, registry):
    before = contents(registry[0])
    first, second = (python(GREET, **with_registry) for _ in range(2))
    assert first.stdout == second.stdout == "hello 1.1.0\n"
    assert f"Installing Greeting into {with_registry['CLOUDRUDDER_CACHE']}" in first.stderr
    assert second.stderr == ""
    assert contents(registry[0]) == before


def test_a_package_that_the_registry_lacks_changes_nothing(python, with_registry):
    result = python(
        "cr.examples.two_backends().gradient(autodiff='ForwardDiff')", check=False, **with_registry
    )
    assert "SetupError: cloudrudder could not install ForwardDiff" in result.stderr
    assert "Stacktrace" not in result.stderr
    assert not list(Path(with_registry["CLOUDRUDDER_CACHE"]).rglob("Project.toml"))


def test_ctrl_c_leaves_no_requirement_behind(environment, with_registry, tmp_path):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from cloudrudder import runtime; runtime.use_packages(['Greeting'])"
    )
    variables = environment | with_registry | {"BEGUN": str(begun := tmp_path / "begun")}
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=variables,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        try:
            wait_until(begun.exists, 120)
            os.killpg(child.pid, signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            subprocess.run(["kill", "-KILL", "--", f"-{child.pid}"], capture_output=True)
    cache = Path(with_registry["CLOUDRUDDER_CACHE"])
    assert {path.name for path in cache.iterdir()} <= {"depot", "found", "setup.lock"}


@pytest.mark.parametrize(
    "need",
    [
        "cr.examples.two_backends().to_julia()",
        "cr.examples.two_backends().trajectory([0, 1], solver='Rodas5P')",
        "import juliacall",
        "p95(); import juliacall",
        "from cloudrudder.cli import main; main(['setup', '--sciml'])",
    ],
)
def test_with_no_registry_it_says_so_at_once_and_goes_on_working(python, machine, need):
    result = python(
        f"""
        import sys, time
        from cloudrudder.runtime.self_check import report
        began = time.monotonic()
        try:
            {need}
        except (cr.SetupError, SystemExit) as error:
            print(error, file=sys.stderr)
        print(time.monotonic() - began < 30, report()[:27], p95())
        """,
        **machine,
    )
    assert result.stdout == "True embedded bridge, threads: 2 None\n"
    assert "cloudrudder needs Julia's package registry" in result.stderr
    assert "JULIA_PKG_SERVER" in result.stderr
    assert not Path(machine["CLOUDRUDDER_CACHE"], "environments").exists()
    assert not Path(machine["JULIA_DEPOT_PATH"]).exists()


@pytest.mark.parametrize(
    ("name", "value"), [("PYTHON_JULIAPKG_OFFLINE", "yes"), ("JULIA_PKG_OFFLINE", "true")]
)
def test_setup_fails_when_told_to_stay_offline(environment, machine, name, value):
    command = [sys.executable, "-m", "cloudrudder", "setup", "--sciml"]
    result = subprocess.run(
        command, env=environment | machine | {name: value}, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{name} is set" in result.stderr


@pytest.fixture
def juliapkgs(tmp_path, julia, registry):
    """What juliapkg leaves: Greeting 1.0.0 in the manifest, and PythonCall by its name alone."""
    project = tmp_path / "julia_env"
    (project / "pyjuliapkg").mkdir(parents=True)
    (project / "pyjuliapkg/meta.json").write_text(json.dumps({"executable": julia.executable}))
    (empty := tmp_path / "PythonCall/src").mkdir(parents=True)
    (empty / "PythonCall.jl").write_text("module PythonCall end")
    other = {
        "name": "PythonCall",
        "uuid": UUID[:-1] + "3",
        "version": "0.1.0",
        "deps": {"Greeting": UUID},
    }
    (empty.parent / "Project.toml").write_text(tomli_w.dumps(other))
    (project / "Project.toml").write_text(tomli_w.dumps({"deps": {"PythonCall": other["uuid"]}}))
    entries = {
        "PythonCall": [
            {
                "uuid": other["uuid"],
                "version": "0.1.0",
                "path": "../PythonCall",
                "deps": ["Greeting"],
            }
        ],
        "Greeting": [{"uuid": UUID, "version": "1.0.0", **registry[1]["1.0.0"]}],
    }
    manifest = {"manifest_format": "2.0", "julia_version": julia.version, "deps": entries}
    (project / "Manifest.toml").write_text(tomli_w.dumps(manifest))
    return project


def test_auto_uses_juliacalls_environment_and_adds_beside_it_at_its_versions(
    python, with_registry, juliapkgs
):
    before, variables = (
        contents(juliapkgs),
        with_registry | {"PYTHON_JULIAPKG_PROJECT": str(juliapkgs)},
    )
    report = "from cloudrudder.runtime.self_check import report; print(report()[:28])\n"
    assert (
        python(report + GREET, **variables).stdout == "juliacall bridge, threads: 2\nhello 1.0.0\n"
    )
    assert contents(juliapkgs) == before
    assert python(report, **variables | {"CLOUDRUDDER_BRIDGE": "embedded"}).stdout.startswith(
        "embedded"
    )


def test_an_environment_without_pythoncall_or_with_another_julia_is_not_used(
    python, machine, juliapkgs, tmp_path
):
    script = "from cloudrudder.runtime.calls import start; print(start().name, p95())"
    variables = machine | {"PYTHON_JULIAPKG_PROJECT": str(juliapkgs)}
    meta, project = juliapkgs / "pyjuliapkg/meta.json", juliapkgs / "Project.toml"
    for file, text in (
        (meta, json.dumps({"executable": str(fake_julia(tmp_path / "other"))})),
        (project, ""),
    ):
        before = file.read_text()
        file.write_text(text)
        assert python(script, **variables).stdout == "embedded None\n"
        file.write_text(before)


@pytest.mark.parametrize("variables", [{}, {"PYTHON_JULIAPKG_PROJECT": "/some/where"}])
@pytest.mark.parametrize("is_system_python", [False, True])
@pytest.mark.parametrize("conda", [{}, {"CONDA_PREFIX": "/opt/conda"}])
def test_we_look_where_juliapkg_does(monkeypatch, variables, is_system_python, conda):
    from juliapkg import state

    for name in ("PYTHON_JULIAPKG_PROJECT", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (variables | conda).items():
        monkeypatch.setenv(name, value)
    if is_system_python:
        monkeypatch.setattr(sys, "prefix", sys.base_prefix)
    monkeypatch.setattr(state, "STATE", {})
    state.reset_state()
    assert environments.juliapkgs_project() == Path(state.STATE["project"])


def test_doctor_fails_on_a_package_that_is_missing_or_disagrees(julia, monkeypatch, tmp_path):
    wanted = sciml.optional_packages()
    deps = {name: one["uuid"] for name, one in wanted.items()}
    (tmp_path / "Project.toml").write_text(tomli_w.dumps({"deps": deps}))
    monkeypatch.setattr(environments, "cache_folder", lambda: tmp_path)
    monkeypatch.setenv("JULIA_DEPOT_PATH", str(package.depot_folder()))
    found = checks.check_sciml(Environment(julia, tmp_path))
    assert [(check.name, check.status) for check in found] == [(name, "failed") for name in wanted]
    assert "ForwardDiff" in found[0].detail  # so the built-in part ran

    gaps = dict(zip(wanted, (1e-9, 1e-5, float("nan")), strict=True))
    monkeypatch.setattr(sciml, "compare", lambda *_: (gaps, ""))
    found = checks.check_sciml(Environment(julia, tmp_path))
    assert [check.status for check in found] == ["ok", "failed", "failed"]

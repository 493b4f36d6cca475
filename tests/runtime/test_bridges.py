import ctypes.util
import gc
import os

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder import runtime
from cloudrudder.runtime import libraries, package, sharing
from cloudrudder.runtime.calls import release_unused, start
from cloudrudder.runtime.environment import Environment
from cloudrudder.runtime.libraries import Clash


def start_own_julia(julia):
    return f"""
        import ctypes, sys, types
        library = ctypes.PyDLL({julia.library!r}, mode=ctypes.RTLD_GLOBAL)
        library.jl_init_with_image_file({julia.bindir!r}.encode(), {julia.image!r}.encode())
        """


def as_juliacall(julia, handles_signals, threads=1):
    """Only its start and its CONFIG are stood in for. `tests/sciml` has the real one."""
    return f"""
        import ctypes, sys, types
        library = ctypes.PyDLL({julia.library!r}, mode=ctypes.RTLD_GLOBAL)
        words = b"julia", b"--threads={threads}", b"--handle-signals={handles_signals}"
        words = (ctypes.c_char_p * 3)(*words)
        library.jl_parse_opts(ctypes.byref(ctypes.c_int(3)), ctypes.byref(ctypes.pointer(words)))
        library.jl_init_with_image_file({julia.bindir!r}.encode(), {julia.image!r}.encode())
        config = {{"inited": True, "lib": library, "opt_handle_signals": "{handles_signals}"}}
        sys.modules["juliacall"] = types.SimpleNamespace(CONFIG=config)
        """


def test_the_suite_runs_through_the_bridge_that_was_asked_for():
    asked = os.environ.get("CLOUDRUDDER_BRIDGE", "auto")
    has_pythoncall = asked == "auto" and start().environment.has("PythonCall")
    assert start().name == ("juliacall" if asked == "juliacall" or has_pythoncall else "embedded")


def test_a_running_julia_is_attached_to_and_stays_usable(python, julia, tmp_path):
    result = python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from cloudrudder.runtime.self_check import report
        p95()
        cr.evaluate("Mdp", episodes=2)  # loads the second package
        print(report(), flush=True)
        library.jl_eval_string(b"foreach(println, DEPOT_PATH[[1, end]]); flush(stdout)")
        print(ThreadPoolExecutor(1).submit(p95).exception())
        """,
        first=start_own_julia(julia),
        CLOUDRUDDER_BRIDGE="auto",
        JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:",
    )
    bridge, *depots, refusal = result.stdout.splitlines()
    assert bridge.startswith("attached bridge, threads: 2")
    assert depots == [str(tmp_path / "depot"), str(package.depot_folder())]
    assert "only the thread that started it" in refusal
    assert not list(tmp_path.glob("depot/compiled/*/CloudRudder*"))


@pytest.mark.parametrize("threads", ["1", "2"])
def test_juliacalls_julia_serves_any_thread_with_the_threads_that_are_safe(
    python, julia, tmp_path, threads
):
    result = python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from cloudrudder.runtime.calls import start
        from cloudrudder.runtime.self_check import exercise
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(function) for function in [exercise, p95] * 6]
        print(start().name, *{call.result() for call in calls} - {None})
        """,
        first=as_juliacall(julia, "yes", threads),
        JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:",
    )
    assert result.stdout.split() == ["juliacall", threads]


@pytest.mark.parametrize("threads", [1, 2])
def test_without_signal_handlers_no_other_thread_may_call(python, julia, tmp_path, threads):
    result = python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from cloudrudder.runtime.self_check import exercise
        print(exercise(), ThreadPoolExecutor(1).submit(p95).exception())
        """,
        first=as_juliacall(julia, "no", threads),
        JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:",
    )
    assert result.stdout.startswith("1 Another library started Julia")
    assert "PYTHON_JULIACALL_HANDLE_SIGNALS=yes" in result.stdout


def test_juliacalls_julia_finds_our_packages_before_our_first_call(python, julia, tmp_path):
    result = python(
        """
        from cloudrudder.runtime.libjulia import LibJulia
        with LibJulia(library).entered():
            library.jl_eval_string(b"using CloudRudder; print(erlang(2, 1.0).rates); flush(stdout)")
        """,
        first=as_juliacall(julia, "yes"),
        JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:",
    )
    assert result.stdout == "[2.0, 2.0]"
    assert not list(tmp_path.glob("depot/compiled/*/CloudRudder*"))


@pytest.mark.parametrize(
    "start_first",
    ["", "p95()", "import threading; t = threading.Thread(target=p95); t.start(); t.join()"],
)
def test_a_juliacall_that_fails_names_us_and_leaves_us_working(
    python, julia, tmp_path, start_first
):
    """The real juliacall, told to use a project in which PythonCall is only a name."""
    (tmp_path / "Project.toml").write_text(
        '[deps]\nPythonCall = "6099a3de-0909-46bc-b1f4-468b9a2dfc0d"'
    )
    result = python(
        f"""
        {start_first}
        try:
            import juliacall
        except cr.SetupError as error:
            print(error)
        p95()
        """,
        CLOUDRUDDER_BRIDGE="auto",
        JULIA_DEPOT_PATH=f"{tmp_path / 'depot'}:",
        PYTHON_JULIACALL_EXE=julia.executable,
        PYTHON_JULIACALL_PROJECT=str(tmp_path),
    )
    assert "juliacall did not start beside cloudrudder" in result.stdout
    assert "cloudrudder doctor" in result.stdout or not libraries.use_one_openssl()
    assert "registry" not in result.stdout


def test_a_clash_of_openssl_is_blamed_on_that(monkeypatch, julia):
    clash = Clash("libcrypto.so.3", "Python's is older.", "Set LD_PRELOAD.", is_fatal=False)
    monkeypatch.setattr(libraries, "find_clashes", lambda *_: [clash])
    monkeypatch.setattr(libraries, "use_one_openssl", lambda: False)
    with (
        pytest.raises(cr.SetupError, match="older. Set LD_PRELOAD"),
        sharing._explained(Environment(julia)),
    ):
        raise Exception("PythonCall.jl did not start properly")


def test_julias_package_manager_loads_beside_pythons_openssl(python):
    if not ctypes.util.find_library("curl"):
        pytest.skip("this needs the system's libcurl")
    script = "import ssl; from cloudrudder import runtime; runtime.use_packages(['Pkg']); print(1)"
    assert python(script).stdout == "1\n"


def test_an_unknown_bridge_is_refused(python):
    assert (
        "not one of auto, juliacall, embedded"
        in python("p95()", check=False, CLOUDRUDDER_BRIDGE="x").stderr
    )


@pytest.mark.parametrize(
    ("samples", "result"),
    [
        (np.ones(4, np.float32), np.empty(5)),
        (np.ones(8)[::2], np.empty(5)),
        (np.ones(4), np.frombuffer(bytes(40))),
    ],
    ids=["type", "order", "read-only"],
)
def test_a_buffer_that_julia_would_misread_is_refused(samples, result):
    with pytest.raises(TypeError, match="fit_time needs a contiguous"):
        runtime.call("fit_time", samples, result)


def test_a_buffer_of_the_wrong_length_is_refused():
    with pytest.raises(cr.JuliaError, match="holds 2 values, not 3"):
        runtime.call("smoothing_for_poisson", np.ones(3), np.empty(2))


def test_julia_frees_what_python_drops():
    gc.collect()
    before, model = release_unused(), cr.examples.two_backends()
    model.trajectory([0, 1])
    assert release_unused() == before + 1
    del model
    gc.collect()
    assert release_unused() == before

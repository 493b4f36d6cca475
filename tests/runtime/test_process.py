"""Julia as a guest in a Python process: imports, signals, threads, forks and exit."""

import os
import signal

import pytest


def test_import_starts_nothing_and_prints_nothing(python, tmp_path):
    result = python(
        """
        import ctypes, sys
        assert not hasattr(ctypes.CDLL(None), "jl_is_initialized")
        heavy = {"juliacall", "rattler", "pandas", "scipy", "matplotlib", "torch"}
        assert not heavy & set(sys.modules)
        """,
        CLOUDRUDDER_CACHE=str(tmp_path / "cache"),
    )
    assert (result.stdout, result.stderr) == ("", "")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("torch_first", [True, False])
def test_torch_may_be_imported_before_or_after(python, require, torch_first):
    require("torch")
    result = python(
        """
        from cloudrudder.runtime.self_check import exercise
        p95()
        import torch, pandas, scipy.linalg
        print(torch.linalg.matrix_power(torch.ones(200, 200), 2).mean().item(), exercise())
        """,
        first="import torch, pandas, scipy.linalg" if torch_first else "",
        OMP_NUM_THREADS="2",
    )
    assert result.stdout.split() == ["200.0", "2"]


def test_ctrl_c_interrupts_long_work_while_julia_threads_keep_working(python):
    result = python(
        """
        import os, signal, threading
        import numpy as np
        from cloudrudder.runtime.self_check import exercise

        signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
        model, times = cr.examples.two_backends(), np.arange(1_000_000.0)
        exercise()
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model.trajectory(times, rate=5 + 10 * (times % 2))  # many minutes of work
        except KeyboardInterrupt:
            print("interrupted")
        print(min(exercise() for _ in range(10)))
        p95()
        """
    )
    assert result.stdout.split() == ["interrupted", "2"]


def test_ctrl_c_stops_one_unbroken_simulation_and_the_next_is_as_ever(python):
    result = python(
        """
        import signal
        from cloudrudder.runtime import slices
        from cloudrudder.model.predict import simulate
        from contextlib import nullcontext

        def press_ctrl_c(done, words):
            print(0 < done < 0.5)
            signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in a background job
        model = cr.examples.two_backends()
        before = model.simulate(requests=1000).latency
        slices._SECONDS_PER_SLICE = 0.01
        simulate.showing_progress = lambda _: nullcontext(press_ctrl_c)
        try:
            model.simulate(requests=20_000_000, clients=10)
        except KeyboardInterrupt:
            print("interrupted", model.simulate(requests=1000).latency == before)
        """
    )
    assert result.stdout.split() == ["True", "interrupted", "True"]


def test_a_simulation_is_the_same_on_any_number_of_threads(python):
    script = "print(cr.examples.three_backends().simulate(seed=3))"
    one, three = (python(script, JULIA_NUM_THREADS=threads).stdout for threads in "13")
    assert one == three
    assert "requests=200000" in one


def test_piped_output_is_not_cut_once_julia_runs(python):
    result = python("import os; p95(); print(os.get_blocking(1), 'x' * 3_000_000)")
    assert result.stdout == "True " + "x" * 3_000_000 + "\n"


def test_python_keeps_its_handlers_and_children_get_no_blocked_signals(python):
    result = python(
        """
        import os, signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("handled by Python"))
        p95()
        mask = "import signal; print(len(signal.pthread_sigmask(signal.SIG_BLOCK, [])))"
        subprocess.run([sys.executable, "-c", mask])
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(30)
        """,
        check=False,
    )
    assert (result.stdout, result.stderr) == ("0\n", "handled by Python\n")


def test_sigterm_still_ends_the_process(python):
    script = "import os, signal, time; p95(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)"
    assert python(script, check=False).returncode == -signal.SIGTERM


def test_faulthandler_is_switched_off_before_julia_starts(python):
    script = """
        import faulthandler
        from cloudrudder.runtime.self_check import exercise
        print(faulthandler.is_enabled(), exercise(), faulthandler.is_enabled())
        """
    assert python(script, PYTHONFAULTHANDLER="1").stdout.split() == ["True", "2", "False"]


@pytest.mark.parametrize("first_call", ["p95()", "in_thread(p95)"])
def test_any_thread_may_call_even_first_and_with_collections_and_io(python, first_call):
    result = python(
        f"""
        from concurrent.futures import ThreadPoolExecutor
        from cloudrudder.runtime.self_check import exercise

        def in_thread(function):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(function).result()

        {first_call}
        with ThreadPoolExecutor(4) as pool:
            calls = [pool.submit(function) for function in [exercise, p95] * 8]
        print({{call.result() for call in calls}} == {{2, None}}, exercise())
        """
    )
    assert result.stdout.split() == ["True", "2"]


def test_a_forked_child_raises_at_once_and_names_spawn(python):
    result = python(
        """
        import os
        p95()
        if os.fork() == 0:
            try:
                p95()
            except cr.SetupError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        p95()
        """
    )
    assert "'spawn'" in result.stdout


def test_a_child_forked_before_the_start_gets_its_own_julia(python):
    script = """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=p95)
        child.start()
        child.join()
        print(child.exitcode)
        """
    assert python(script).stdout == "0\n"


def test_a_julia_exception_becomes_a_python_one_and_julia_lives_on(python):
    result = python(
        """
        import numpy as np
        from cloudrudder import runtime
        try:
            runtime.call("fit_time", np.array([-1.0]), np.empty(5))
        except cr.JuliaError as error:
            print(error)
        p95()
        """
    )
    assert result.stdout == "ArgumentError: samples must be finite times, and not all 0\n"


def test_a_used_model_pickles_into_a_spawned_process(python, two_tier_file):
    result = python(
        f"""
        import multiprocessing
        if __name__ == "__main__":
            model = cr.fit(cr.read_traces({str(two_tier_file)!r}))
            here = model.predict(15)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(model.predict, (15,)) == here)
        """
    )
    assert result.stdout == "True\n"


def test_exit_is_clean_with_live_objects_and_a_busy_thread(python):
    result = python(
        """
        import threading
        models = [cr.examples.two_backends() for _ in range(20)]
        print(len([model.predict() for model in models]))
        def forever():
            while True:
                models[0].predict()
        threading.Thread(target=forever, daemon=True).start()
        """
    )
    assert (result.stdout, result.stderr) == ("20\n", "")


def test_starting_leaves_the_environment_as_it_was(python):
    script = "import os; before = dict(os.environ); p95(); print(dict(os.environ) == before)"
    assert python(script, JULIA_DEPOT_PATH=os.devnull).stdout == "True\n"


def test_a_warm_demo_compiles_next_to_nothing_and_needs_no_torch(python, tmp_path):
    log = tmp_path / "compiled.jl"
    log.touch()
    flags = {"CLOUDRUDDER_JULIA_OPTIONS": f"--trace-compile={log}"}
    without_torch = "import sys; sys.modules['torch'] = None"
    result = python(
        "from cloudrudder.cli import main; main(['demo', '--json'])", first=without_torch, **flags
    )
    assert '"monthly_cost"' in result.stdout
    assert "cheapest weights" in result.stdout
    assert len(log.read_text().splitlines()) <= 1

    # The log does show compilation where there is some: printing this exception is not precompiled.
    script = """
        import numpy as np
        from cloudrudder import runtime
        runtime.call("evaluate", *np.ones((3, 1)), handle=-1)
        """
    assert "KeyError" in python(script, check=False, **flags).stderr
    assert len(log.read_text().splitlines()) > 1

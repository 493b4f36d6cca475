"""cloudrudder and the real juliacall in one process."""

import os

import pytest

EXERCISE = "from cloudrudder.runtime.self_check import exercise, report\n"
IN_THREAD = """
from concurrent.futures import ThreadPoolExecutor

def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
"""


@pytest.fixture(autouse=True)
def by_itself(installed):
    """The variables with which juliacall starts this environment without our help."""
    found = installed("PythonCall")
    return {
        "PYTHON_JULIACALL_EXE": found.julia.executable,
        "PYTHON_JULIACALL_PROJECT": str(found.base or found.own),
        "JULIA_DEPOT_PATH": os.pathsep.join([*found.depots, ""]),
    }


@pytest.mark.parametrize(
    "order",
    [
        "p95(); import juliacall",
        "import juliacall; p95()",
        "in_thread(p95); import juliacall",
        "p95(); in_thread(lambda: __import__('juliacall'))",
        "in_thread(lambda: __import__('juliacall')); p95()",
    ],
)
def test_any_order_gives_one_julia_with_all_threads_and_a_clean_exit(python, order):
    result = python(
        f"""{EXERCISE}{IN_THREAD}
{order}
from juliacall import Main as jl
jl.seval("using CloudRudder")
model = cr.examples.two_backends()
model.trajectory([0, 1])
print(jl.length(jl.CloudRudder.OBJECTS) > 0, exercise(), in_thread(exercise), report()[:9])
"""
    )
    assert (result.stdout, result.stderr) == ("True 2 2 juliacall\n", "")


def test_auto_starts_juliacalls_julia_without_waiting_for_pythoncall(python, by_itself):
    script = f"{EXERCISE}import sys; print(report()[:28], 'juliacall' in sys.modules)"
    assert python(script, **by_itself).stdout == "juliacall bridge, threads: 2 False\n"


@pytest.mark.parametrize("threads", ["1", "2"])
def test_juliacall_imported_first_is_used_from_any_thread(python, by_itself, threads):
    result = python(
        f"""{EXERCISE}{IN_THREAD}
print(juliacall.Main.seval("using CloudRudder; erlang(2, 1.0).rates[1]"))
in_thread(p95)
with ThreadPoolExecutor(4) as pool:
    calls = [pool.submit(exercise) for _ in range(12)]
    for _ in range(200):
        juliacall.Main.sum(juliacall.Main.rand(100_000))
print(*{{call.result() for call in calls}})
""",
        first="import juliacall",
        PYTHON_JULIACALL_HANDLE_SIGNALS="yes",
        JULIA_NUM_THREADS=threads,
        **by_itself,
    )
    assert result.stdout.split() == ["2.0", threads]


def test_with_juliacalls_defaults_its_thread_works_and_others_are_told_why_not(python, by_itself):
    script = "p95(); print(ThreadPoolExecutor(1).submit(p95).exception())"
    result = python(
        IN_THREAD + script, first="import juliacall", JULIA_NUM_THREADS="1", **by_itself
    )
    assert "PYTHON_JULIACALL_HANDLE_SIGNALS=yes" in result.stdout


@pytest.mark.parametrize("bridge", ["auto", "juliacall"])
def test_a3c_trains(python, by_itself, require_learning, bridge):
    result = python(
        """
        run = cr.train("Mdp", "a3c", param={"workers": 2, "steps": 2000})
        print(run.policy is not None)
        """,
        first="import juliacall" if bridge == "auto" else "",
        CLOUDRUDDER_BRIDGE=bridge,
        PYTHON_JULIACALL_HANDLE_SIGNALS="yes",
        **by_itself,
    )
    assert result.stdout == "True\n"


def test_the_juliacall_bridge_started_by_a_worker_thread_lets_the_process_end(python):
    script = f"{IN_THREAD}import sys; in_thread(p95); p95(); print('juliacall' in sys.modules)"
    assert python(script, CLOUDRUDDER_BRIDGE="juliacall").stdout == "True\n"


@pytest.mark.parametrize("order", ["p95(); import juliacall", "import juliacall; p95()"])
def test_ctrl_c_stays_pythons_and_the_variables_stay_as_they_were(python, order):
    result = python(
        f"""
        import os, signal, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        before = dict(os.environ)
        {order}
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(30)
        except KeyboardInterrupt:
            print(os.get_blocking(1), {{name for name, _ in os.environ.items() - before.items()}})
        """
    )
    assert result.stdout in ("True set()\n", "True {'JULIA_PYTHONCALL_EXE'}\n")


@pytest.mark.parametrize("order", ["p95(); import juliacall", "import juliacall; p95()"])
def test_packages_that_load_openssl_work_beside_pythons(python, order):
    script = f"import ssl; {order}; print(juliacall.Main.seval('using Pkg, Downloads; 1'))"
    assert python(script).stdout == "1\n"


def test_a_task_that_calls_python_may_wake_during_our_calls(python):
    """As a notebook's output does."""
    result = python(
        f"""{EXERCISE}
p95()
from juliacall import Main as jl
seen = []
jl.seval("note -> @async foreach(_ -> (sleep(0.001); note([1, 2])), 1:20)")(seen.append)
while len(seen) < 20:
    exercise()
print(len(seen))
"""
    )
    assert result.stdout == "20\n"


def test_exit_is_clean_while_another_thread_calls(python):
    result = python(
        """
        import threading, time, juliacall
        def forever():
            while True:
                cr.examples.two_backends().predict()
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(2)
        """
    )
    assert result.stderr == ""

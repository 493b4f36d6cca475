import os
import subprocess
import sys
import textwrap

import pytest

from cloudrudder.runtime.bridges import ready_julia

PREDICT = "cr.examples.two_backends().predict(method='fluid').latency.p95"


@pytest.fixture(scope="session")
def julia():
    return ready_julia()


@pytest.fixture(scope="session")
def environment(julia):
    """For child processes that embed Julia, whatever bridge the suite itself runs through."""
    return {**os.environ, "CLOUDRUDDER_BRIDGE": "embedded", "JULIA_NUM_THREADS": "2"}


@pytest.fixture
def python(environment, tmp_path):
    """Run a script in a fresh process. In it, `p95()` is a prediction, and must be right."""

    def run(script, *, check=True, first="", **variables):
        file = tmp_path / "script.py"
        file.write_text(
            f"{textwrap.dedent(first)}\nimport cloudrudder as cr\n"
            f"def p95():\n    assert round({PREDICT}, 5) == 0.46313\n{textwrap.dedent(script)}"
        )
        result = subprocess.run(
            [sys.executable, file],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    return run

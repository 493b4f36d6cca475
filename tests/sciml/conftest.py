"""These need packages from Julia's registry, and alone may skip in CI. See docs/development.md."""

import os

import pytest

from cloudrudder.runtime.bridges import find_environment
from tests.runtime.conftest import julia, python  # noqa: F401


@pytest.fixture(scope="session")
def installed():
    """Gives the environment, which has those packages."""

    def check(*names):
        found = find_environment()
        for name in names:
            if not (found and found.has(name)):
                end = pytest.fail if os.environ.get("CLOUDRUDDER_NEEDS_SCIML") else pytest.skip
                end(f"{name} is not installed; see `cloudrudder setup --sciml`")
        return found

    return check


@pytest.fixture(scope="session")
def environment():
    return {**os.environ, "CLOUDRUDDER_BRIDGE": "auto", "JULIA_NUM_THREADS": "2"}


@pytest.fixture(scope="session")
def jl(installed):
    import cloudrudder as cr

    installed("PythonCall")
    return cr.julia.using()

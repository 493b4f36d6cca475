"""These need packages from Julia's registry, and alone may skip in CI. See docs/development.md."""

import os

import pytest

import cloudrudder as cr
from tests.runtime.conftest import julia, python  # noqa: F401


@pytest.fixture(scope="session")
def environment():
    return {**os.environ, "CLOUDRUDDER_BRIDGE": "auto", "JULIA_NUM_THREADS": "2"}


@pytest.fixture(scope="session")
def jl(installed):
    installed("PythonCall")
    return cr.julia.using()

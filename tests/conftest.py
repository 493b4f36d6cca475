import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

import cloudrudder as cr
from tests.recording import two_tier, write_otlp

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def _missing(reason):
    if os.environ.get("CLOUDRUDDER_NO_SKIPS"):
        pytest.fail(f"CI must not skip this: {reason}")
    pytest.skip(reason)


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
def two_tier_spans():
    return two_tier(requests=4000)


@pytest.fixture(scope="session")
def two_tier_file(tmp_path_factory, two_tier_spans):
    return write_otlp(tmp_path_factory.mktemp("traces") / "two_tier.json", two_tier_spans)


@pytest.fixture
def fit(tmp_path):
    def run(spans, cores=None, balancer=None, **options):
        table = cr.read_traces(write_otlp(tmp_path / "f", spans), **options)
        return cr.fit(table, cores=cores, balancer=balancer)

    return run


@pytest.fixture(scope="session")
def fitted(two_tier_file):
    return cr.fit(cr.read_traces(two_tier_file))

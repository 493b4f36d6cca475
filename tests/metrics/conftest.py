from contextlib import ExitStack

import pytest

from benchmarks.reference.prometheus import backfill, serving
from tests.conftest import require_program


@pytest.fixture(scope="module")
def prometheus_with(tmp_path_factory):
    """Starts a real server with these samples for the rest of the module, and gives its URL."""
    require_program("prometheus")
    require_program("promtool")

    def start(samples, *flags):
        backfill(samples, folder := tmp_path_factory.mktemp("prometheus"))
        return stack.enter_context(serving(folder, *flags))

    with ExitStack() as stack:
        yield start

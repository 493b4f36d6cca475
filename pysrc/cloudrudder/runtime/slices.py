"""Long calls in slices, for Ctrl-C. CloudRudder's `slices.jl` is the other side."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cloudrudder.runtime.calls import Handle
from cloudrudder.runtime.progress import Report

_SECONDS_PER_SLICE = 0.2


def call_in_slices(
    name: str, *arrays: NDArray[Any], owner: Handle | None = None, report: Report | None = None
) -> int:
    """Run an entry point that gives `Sliced` work, to its end. Gives that work's result."""
    work, began = Handle(name, *arrays, owner=owner), time.monotonic()
    while not (status := work.call("run_slice", np.array([_SECONDS_PER_SLICE]))):
        if report:
            report(None, f"{time.monotonic() - began:.0f} s so far")
    return status - 1

"""Long work in slices. CloudRudder's `entry/jobs.jl` is the other side."""

import numpy as np

from cloudrudder import runtime
from cloudrudder.runtime.progress import Report

_SECONDS_PER_SLICE = 0.2
"""Between slices, Ctrl-C gets through and the progress is shown."""
_UNFINISHED, _FINISHED = 0, 1


def complete(job: runtime.Handle, report: Report | None = None) -> bool:
    """False if queues grew until it was given up. The caller holds the job's arrays meanwhile."""
    while True:
        clock = np.array([_SECONDS_PER_SLICE])
        if (status := job.call("advance_job", clock)) != _UNFINISHED:
            return status == _FINISHED
        if report:
            report(float(clock[0]), "of the requests")

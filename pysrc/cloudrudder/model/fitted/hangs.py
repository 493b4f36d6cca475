"""Calls that hung until their timeout. A longer timeout would only have waited longer for them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.errors import InputError, option
from cloudrudder.model.application.call_tree import Call, Wait
from cloudrudder.model.engine.fitting import fit_distribution
from cloudrudder.model.fitted.estimate import Estimate
from cloudrudder.units import format_duration


def with_longer_hangs(estimate: Estimate, timeouts: Mapping[tuple[str, str], float]) -> Estimate:
    """A fit lets them last just past the timeout, so they must follow one that is raised."""
    if not (recording := estimate.recording) or not recording.hangs:
        return estimate
    hangs = {caller: dict(own) for caller, own in recording.hangs.items()}
    for (caller, peer), timeout in timeouts.items():
        if timeout > (before := hangs.get(caller, {}).get(peer, math.inf)):
            if timeout == math.inf:
                raise InputError(
                    f"{option('timeout', key=peer)}: some calls from {caller} to {peer} hung until "
                    f"they were given up after {format_duration(before)}, and may never end. Give "
                    "a finite timeout."
                )
            hangs[caller][peer] = timeout

    def longer(caller: str, call: Call | Wait) -> Call | Wait:
        before = recording.hangs.get(caller, {}).get(call.peer)
        if not before or isinstance(call, Call) or (samples := call.delay.samples) is None:
            return call
        if (after := hangs[caller][call.peer]) == before:
            return call
        samples = np.where(samples > before, samples * after / before, samples)
        return replace(call, delay=fit_distribution(samples, samples))

    application = estimate.application.with_calls(longer)
    return replace(estimate, application=application, recording=replace(recording, hangs=hangs))

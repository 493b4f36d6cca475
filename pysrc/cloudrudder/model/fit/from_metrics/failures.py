"""The share of requests that fail, as counted, and the part of it that is a few pods' doing."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cloudrudder.errors import listing
from cloudrudder.model.application.call_tree import Application
from cloudrudder.model.fit.from_metrics.loads import Loads
from cloudrudder.model.fit.from_metrics.use import Use
from cloudrudder.model.fitted.estimate import Estimate, Recording
from cloudrudder.traces.requests.entries import entry_name


def with_failures(
    recording: Recording, application: Application, uses: Mapping[str, Use], loads: Loads
) -> Recording:
    """As counted, where each entry is a service of its own."""
    services, windows = [service for service, _ in application.entries], loads.today.windows
    shares, whole = dict[str, float](), 0.0
    for key in application.entries:
        use = uses.get(key[0])
        if not (use and (requests := use.service.requests)) or services.count(key[0]) > 1:
            return recording
        sent = use.mean(requests.rate, windows)
        share = shares[entry_name(*key)] = (
            use.mean(requests.failed, windows) / sent if sent > 0 else 0.0
        )
        whole += share * application.endpoints[key].rate / application.rate
    # A span may count as failed where its status code does not.
    if whole <= recording.failed - 3 * math.sqrt(recording.failed / recording.requests):
        return recording
    return replace(recording, failed=whole, other_failures=shares | {"": whole} if whole else {})


def with_failing_pods(estimate: Estimate) -> tuple[Estimate, list[str]]:
    """What they fail follows their weights. With a warning, unless the traces gave one."""
    application, recording = estimate.application, estimate.recording
    assert recording
    refused = float(np.dot(application.shares, [one.refuses or 0 for one in application.replicas]))
    if not refused or recording.odd_failures:
        return estimate, []
    odd = {name: min(share / refused, 1) for name, share in recording.other_failures.items()}
    others = {name: max(share - refused, 0) for name, share in recording.other_failures.items()}
    failing = (f"{one.name} fails {one.refuses:.0%}" for one in application.replicas if one.refuses)
    warning = (
        f"By the metrics, {listing(failing)} of its requests, far more than its siblings. It is "
        "given their work, so that failing does not pass for speed."
    )
    recording = replace(recording, other_failures=others, odd_failures=odd)
    return replace(estimate, recording=recording), [warning]

"""Series as cAdvisor, kube-state-metrics and the producers of request metrics export them.

Counters grow steadily, so that every rate has a closed form.
"""

import numpy as np

from benchmarks.reference.prometheus import Samples

END = 1_767_268_800
"""2026-01-01T12:00:00Z."""
TIMES = np.arange(END - 3 * 3600, END + 120, 15.0) + 3
HOUR = {"since": "2026-01-01T11:00:00Z", "until": "2026-01-01T12:00:00Z"}
CPU = "container_cpu_usage_seconds_total"


def counter(metric, rate, times=TIMES, **labels):
    return Samples(metric, labels, times, 1000 + rate * (times - times[0]))


def gauge(metric, value, times=TIMES, **labels):
    return Samples(metric, labels, times, np.broadcast_to(value, len(times)))


def cpu(namespace, pod, cores, container="app", times=TIMES, **labels):
    return counter(CPU, cores, times, namespace=namespace, pod=pod, container=container, **labels)


def resources(namespace, pod, container, kind, prefix="", **amounts):
    metric = f"kube_pod_{prefix}container_resource_{kind}"
    return [
        gauge(metric, amount, namespace=namespace, pod=pod, container=container, resource=name)
        for name, amount in amounts.items()
    ]


def histogram(name, rate, mean, shares, times=TIMES, **labels):
    """`shares` of the requests take no longer than each bound, in the histogram's own unit."""
    return [
        counter(f"{name}_count", rate, times, **labels),
        counter(f"{name}_sum", rate * mean, times, **labels),
        *(
            counter(f"{name}_bucket", rate * share, times, le=bound, **labels)
            for bound, share in (shares | {"+Inf": 1}).items()
        ),
    ]


def istio(namespace, service, rate, milliseconds=20, shares=None, times=TIMES, **labels):
    labels = {
        "reporter": "destination",
        "source_workload": "gateway",
        "source_workload_namespace": namespace,
        "destination_workload": service,
        "destination_canonical_service": service,
        "destination_workload_namespace": namespace,
        "response_code": "200",
    } | labels
    shares = shares or {"10": 0.25, "50": 0.75}
    return [
        counter("istio_requests_total", rate, times, **labels),
        *histogram(
            "istio_request_duration_milliseconds", rate, milliseconds, shares, times, **labels
        ),
    ]

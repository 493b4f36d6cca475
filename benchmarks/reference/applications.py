"""The applications of `benchmarks accuracy`, and the settings at which they are predicted.

Changing this file changes the benchmark: earlier figures no longer compare.
"""

import math

import numpy as np

from benchmarks.reference.system import Application, Host, Service, Weights

SEEDS = range(18)
FRESH_SEEDS = range(2000, 2020)
"""Of further processor-sharing applications, for plans alone. Nothing is tuned on these."""
PEAK_UTILIZATIONS = (0.55, 0.65, 0.7, 0.75, 0.8, 0.85)

# For each service: its name, its replicas, and its groups of calls made at once, each call a
# service's position and a probability. Requests arrive at the first.
_SHAPES = [
    [("web", 1, [[(1, 1.0)]]), ("api", 3, [])],
    [("web", 1, [[(1, 1.0)]]), ("api", 2, [[(2, 1.0)]]), ("db", 1, [])],
    [("web", 1, [[(1, 1.0), (2, 1.0)]]), ("api", 2, []), ("ads", 2, [])],
    [("web", 1, [[(1, 1.0)], [(2, 0.6)]]), ("api", 2, []), ("ads", 2, [])],
    [("web", 1, [[(1, 1.0), (2, 1.0)]]), ("api", 3, []), ("cache", 1, [])],
    [
        ("web", 1, [[(1, 1.0), (2, 0.8)]]),
        ("api", 2, [[(3, 1.0)]]),
        ("ads", 1, [[(3, 1.0)]]),
        ("db", 1, []),
    ],
]


def random_application(seed: int) -> Application:
    """Of seeds 12 to 17, half have worker pools, and half memory. The rest share processors."""
    random = np.random.default_rng(seed)
    kind = ("worker pools", "correlated work")[seed % 2] if 12 <= seed < 18 else "sharing"
    shape, rate = _SHAPES[seed % len(_SHAPES)], random.uniform(20, 40)
    visits, services = [1.0] + [0.0] * (len(shape) - 1), []
    for position, (name, count, groups) in enumerate(shape):
        for callee, chance in (call for group in groups for call in group):
            visits[callee] += visits[position] * chance
        hosts = _random_hosts(random, name, count, is_entry=position == 0)
        utilization = random.uniform(0.4, 0.55) if count > 1 else random.uniform(0.25, 0.45)
        work = utilization * sum(h.cores * h.speed for h in hosts) / (rate * visits[position])
        variation = random.choice([0.5, 1, 1.5, 2])
        services.append(
            Service(
                name,
                hosts,
                visits[position],
                round_robin=bool(random.random() < 0.4),
                worker_pool=kind == "worker pools" and count > 1,
                memory=0.95 if kind == "correlated work" else 0.0,
                means=(work * random.dirichlet([4] * (len(groups) + 1))).tolist(),
                sigma=math.sqrt(math.log(1 + variation**2)),
                calls=[[{"service": s, "chance": p} for s, p in group] for group in groups],
            )
        )
    return Application(seed, kind, rate, services, bare_spans=True)


def _random_hosts(
    random: np.random.Generator, service: str, count: int, *, is_entry: bool
) -> list[Host]:
    cores = random.choice([1, 2, 3, 4, 6, 8] if count > 1 else [1, 2, 4], count)
    speeds = random.uniform(0.7, 1.4, count)
    weights = cores * speeds * random.uniform(0.75, 1.25, count)
    return [
        Host(
            f"{service}-{i}",
            int(cores[i]),
            float(speeds[i]),
            float(weights[i] / weights.sum()),
            delay=0.0 if is_entry else float(random.choice([0.001, 0.005, 0.02, 0.04])),
            price=float(random.uniform(1, 4)) if count > 1 else 0.0,
        )
        for i in range(count)
    ]


def unseen_settings(application: Application) -> list[Application]:
    """Other weights, each with the rate that brings the busiest host to a set utilisation."""
    random, settings = np.random.default_rng([application.seed, 1]), []
    for peak in PEAK_UTILIZATIONS:
        weights: Weights = {}
        for service in application.services:
            shares = np.array([h.weight * random.lognormal(0, 0.5) for h in service.hosts])
            names = [host.name for host in service.hosts]
            weights |= zip(names, (shares / shares.sum()).tolist(), strict=True)
        moved = application.at(application.rate, weights)
        settings.append(moved.at(moved.rate * peak / moved.peak_utilization, {}))
    return settings

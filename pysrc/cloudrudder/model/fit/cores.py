"""Each replica's core count: as given, from its own data, from its siblings', or a cautious guess.

With too few cores the recovered work falls as more requests are present, and with too many it
rises. The root between them is the estimate, and the likelihood's peak sharpens it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.errors import listing, option
from cloudrudder.julia.extensions import Extension
from cloudrudder.model.application.extensions import ByHolder, by_replica
from cloudrudder.model.application.replica import CoresSource
from cloudrudder.model.engine.answers import middle_90
from cloudrudder.model.engine.fitting import DRAWS
from cloudrudder.model.fit.occupancy import Occupancy, find_occupancies
from cloudrudder.model.fit.survey import Survey
from cloudrudder.model.fit.tree import Tree
from cloudrudder.model.fit.workers import Workers, as_worker_pool
from cloudrudder.model.predict.warnings import cores_flags

_FEWEST_FOR_A_PEAK, _CLEAR_PEAK, _SURE_FACTOR = 500, 5.0, 1.5
_CANDIDATES = np.geomspace(0.25, 64, 161)
_FEWEST_PER_STRETCH = 100
_DRIFT = 0.03
"""Mean work differs by about this much between stretches for other reasons than the load."""
_SAME_SERVICE, _SAME_POOL = 0.5, 0.9
"""The prior probability that two replicas have the same hardware."""
_LIKE, _UNLIKE = 0.03, 0.7
"""How much the logarithms of their counts differ if they do, and if they do not."""
_GRID_POINTS = 12
_MANY_SIBLINGS = 3
_BELOW_THE_BOUND = 0.9
_UNKNOWN_RANGE = 4.0
"""The draws of an assumed core count go up to this many times as much."""


@dataclass(frozen=True)
class Given:
    """What the user says of replicas. It is by service and name, since a period may lack some."""

    cores: dict[tuple[str, str], float]
    laws: dict[tuple[str, str], Extension | None]

    @classmethod
    def resolve(cls, tree: Tree, cores: Mapping[str, float] | None, share: ByHolder) -> "Given":
        counts = tree.names.by_replica(cores or {}, option("cores"), infinite=True)
        laws = by_replica(tree.names, share, "ShareLaw", option("share"))
        return cls(
            {tree.keys[replica]: count for replica, count in counts.items()},
            {tree.keys[replica]: law for replica, law in laws.items()},
        )


@dataclass(frozen=True, eq=False)
class Cores:
    count: float
    source: CoresSource
    draws: Floats
    workers: Workers | None = None
    """Where the cores are a pool of workers, and are not shared."""

    @classmethod
    def exactly(cls, count: float, source: CoresSource, workers: Workers | None = None) -> "Cores":
        return cls(count, source, np.full(DRAWS, float(count)), workers)

    def within(self, low: float, high: float) -> "Cores":
        count = min(max(self.count, low), high)
        return replace(self, count=count, draws=np.clip(self.draws, low, high))


@dataclass(frozen=True, eq=False)
class CoreCounts:
    """By replica."""

    occupancies: list[Occupancy]
    cores: list[Cores]
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class _Bounds:
    """What one replica's own data says of its count."""

    estimate: Cores | None
    """None unless it is sure."""
    low: float
    high: float
    guess: float
    roots: Floats
    """By resample. Infinite where that shows no bound."""

    @property
    def most(self) -> float:
        return float(middle_90(self.roots)[1])


@dataclass(frozen=True, eq=False)
class _Sibling:
    """One of a service's replicas."""

    pool: str
    given: float | None
    occupancy: Occupancy
    bounds: _Bounds


def estimate_cores(
    survey: Survey, given: Given, ranges: Mapping[int, tuple[float, float]] | None = None
) -> CoreCounts:
    """`ranges` are by replica: the fewest and the most cores that its host allows."""
    tree, is_sampled = survey.tree, survey.traffic.is_sampled
    occupancies = find_occupancies(survey, given.laws)
    bounds = _bounds_from_loads if is_sampled else _bounds_from_overlap
    replicas = [
        _Sibling(pool, given.cores.get((service, name)), occupancy, bounds(occupancy))
        for (service, pool, name), occupancy in zip(tree.replicas, occupancies, strict=True)
    ]
    cores: list[Cores] = []
    for members in tree.names.services.values():
        siblings = [replicas[member] for member in members]
        as_workers = None if is_sampled else _as_worker_pools(siblings, tree.resolution / 1e9)
        cores += as_workers or _as_shared(siblings, is_sampled=is_sampled)
    for number, bounds_of_host in (ranges or {}).items():
        cores[number] = cores[number].within(*bounds_of_host)
    warnings = _contradictions(tree, replicas, cores) + _unknown_cores(survey, cores)
    return CoreCounts(occupancies, cores, warnings)


def _bounds_from_overlap(occupancy: Occupancy) -> _Bounds:
    count, low, high, roots, is_known, has_spells = occupancy.profile.root()
    estimate = Cores(count, "estimated", np.minimum(roots, 2 * high)) if is_known else None
    # Too many cores would break a limit, and too few only cost money, so a guess leans low.
    bounds = _Bounds(estimate, low, high, math.sqrt(max(count, low) * low), roots)
    if count == 1 or len(occupancy.rows) < _FEWEST_FOR_A_PEAK:
        return bounds
    # Slow spells leave the root a bias that resampling does not show.
    bias = _SURE_FACTOR if has_spells else 1
    peak, is_clear = _likeliest(
        occupancy, low / bias, min(bounds.most * bias, _SURE_FACTOR * count)
    )
    if peak and is_clear:
        # The peak is the more precise, so the root's draws move to it and close up.
        factors = np.sqrt(np.clip(roots / count, 1 / _SURE_FACTOR, _SURE_FACTOR))
        return replace(bounds, estimate=Cores(peak, "estimated", peak * factors))
    return replace(bounds, guess=max(min(bounds.guess, peak), low)) if peak else bounds


def _likeliest(occupancy: Occupancy, low: float, high: float) -> tuple[float | None, bool]:
    """The likelihood's peak if the root, which assumes less, allows it. And if it is clear."""

    def allows(cores: float, slack: float) -> bool:
        return low / slack <= cores <= high * slack

    coarse = np.geomspace(max(low / 1.6, 1), 1.6 * high, 9)
    values = occupancy.profile.log_likelihoods(coarse)
    best, step = int(values.argmax()), coarse[1] / coarse[0]
    if not allows(coarse[best], 1.05 * step):
        return None, False
    fine = np.geomspace(coarse[best] / step, coarse[best] * step, 17)
    # The likelihood has a corner at every whole number, which is often its peak.
    fine = np.union1d(np.maximum(fine, 1), np.maximum(np.rint(fine), 1))
    near = occupancy.profile.log_likelihoods(fine)
    peak = float(fine[near.argmax()])
    return peak if allows(peak, 1.05) else None, near.max() - values[-1] >= _CLEAR_PEAK


def _bounds_from_loads(occupancy: Occupancy) -> _Bounds:
    """For sampled traces. Most requests are not in the data, so it shows no bound."""
    half_idle = float(max(math.ceil(2 * occupancy.under_way(occupancy.durations).max()), 1))
    bounds = _Bounds(None, half_idle, math.inf, half_idle, np.full(DRAWS, np.inf))
    if (found := _same_work_at_every_load(occupancy)) is None:
        return bounds
    low, high = np.quantile(found, [0.05, 0.95]).tolist()
    estimate = Cores(float(found[0]), "estimated", found[1:])
    return replace(bounds, estimate=estimate, low=low, high=high)


def _same_work_at_every_load(occupancy: Occupancy) -> Floats | None:
    """The count that leaves it, and draws of others that may. None if the loads cannot tell."""
    stretch, durations, law = occupancy.stretch, occupancy.durations, occupancy.law
    counts = np.bincount(stretch, minlength=len(occupancy.seconds))
    used = np.flatnonzero(counts >= _FEWEST_PER_STRETCH)
    means = np.array([durations[stretch == one].mean() for one in used])
    if len(used) < 2 or not means.all():
        return None
    spreads = np.array([durations[stretch == one].std() for one in used])
    errors = np.hypot(spreads / means * np.sqrt(2 / counts[used]), _DRIFT)
    population = occupancy.under_way(durations)[used]
    calm, busy = population.argmin(), population.argmax()
    if np.log(means[busy] / means[calm]) < 3 * np.hypot(errors[busy], errors[calm]):
        return None
    draws = occupancy.random.normal(0, errors, (DRAWS, len(used)))
    noise = np.vstack([np.zeros(len(used)), draws])[:, None]
    shares = law.average_share(population * np.exp(noise), _CANDIDATES[:, None])
    work = np.log(means * shares) + noise
    usual = np.average(work, axis=2, weights=errors**-2)[..., None]
    found = _CANDIDATES[(((work - usual) / errors) ** 2).sum(axis=2).argmin(axis=1)]
    # Under one core, a slowdown more likely comes from a busy host than from the replica's queue.
    return found if 1 <= found[0] < _CANDIDATES[-1] else None


def _as_worker_pools(siblings: list[_Sibling], resolution: float) -> list[Cores] | None:
    """One clear case speaks for its siblings, which run the same code. A given count wins."""
    occupancies = [one.occupancy for one in siblings]
    if any(one.law.extension for one in occupancies):
        return None
    pools = [as_worker_pool(o.start, o.start + o.durations, resolution) for o in occupancies]
    if not any(pool.is_clear for pool in pools):
        return None
    cores = []
    for one, pool in zip(siblings, pools, strict=True):
        found = Cores.exactly(pool.count, "estimated", pool)
        if not pool.is_reached:
            found = Cores(pool.count, "assumed", np.rint(pool.count * _spread(one)), pool)
        if one.given is not None:
            found = Cores.exactly(one.given, "given", pool if one.given >= pool.count else None)
        cores.append(found)
    return cores


def _as_shared(siblings: list[_Sibling], *, is_sampled: bool) -> list[Cores]:
    known = {
        one: one.bounds.estimate for one in siblings if one.bounds.estimate and one.given is None
    }
    if len(known) > 1 and not is_sampled:
        occupancies, pools = [one.occupancy for one in known], [one.pool for one in known]
        together = _pulled_together(list(known.values()), occupancies, pools)
        known = dict(zip(known, together, strict=True))
    known |= {one: Cores.exactly(one.given, "given") for one in siblings if one.given is not None}
    finite = {one: cores for one, cores in known.items() if np.isfinite(cores.count)}

    def guess(one: _Sibling) -> Cores:
        nearest = [cores for other, cores in finite.items() if other.pool == one.pool]
        unsure = [s.bounds.guess for s in siblings if s not in known and s.pool == one.pool]
        return _guessed(one, nearest or list(finite.values()), unsure, is_sampled=is_sampled)

    return [known.get(one) or guess(one) for one in siblings]


def _guessed(one: _Sibling, known: list[Cores], guesses: list[float], *, is_sampled: bool) -> Cores:
    """Without a sure count: that of its siblings if the data allows it, else a low one.

    `guesses` are those of siblings that are as unsure. Noise must not set equal pods apart.
    """
    if one.occupancy.population == 0:
        return Cores.exactly(math.inf, "given")  # a proxy that only passes requests on
    bounds, most, spread = one.bounds, one.bounds.most, _spread(one)
    count = float(np.median([cores.count for cores in known])) if known else 0
    if bounds.low <= count <= most:
        # Siblings can truly differ, so the draws range from half to twice their count.
        draws = np.maximum(count * spread / math.sqrt(_UNKNOWN_RANGE), bounds.low)
        if len(known) >= _MANY_SIBLINGS:
            # Of many that are known, one more is rarely the first to differ from them all.
            theirs = one.occupancy.random.choice([cores.draws for cores in known], DRAWS).diagonal()
            is_new_kind = np.arange(DRAWS) % (len(known) + 1) == 0
            draws = np.where(is_new_kind, draws, np.maximum(theirs, bounds.low))
        return Cores(count, "sibling", draws)
    count = max([bounds.guess, *(other for other in guesses if other <= most)])
    # Half of the draws allow for more cores than the recording could ever show.
    is_seen = np.isfinite(bounds.roots) & (np.arange(DRAWS) % 2 == 0)
    draws = np.where(is_seen, bounds.roots, bounds.guess * spread)
    if not is_sampled:
        # The bound rests on a few crowded moments, so the cautious end goes below it.
        draws[1::2][np.argsort(draws[1::2])[:2]] = max(_BELOW_THE_BOUND * bounds.low, 1)
    return Cores(count, "assumed", draws)


def _spread(one: _Sibling) -> Floats:
    """Factors on a count that is not known, by draw."""
    return np.asarray(_UNKNOWN_RANGE ** one.occupancy.random.permutation(np.linspace(0, 1, DRAWS)))


def _pulled_together(
    estimates: list[Cores], occupancies: list[Occupancy], pools: list[str]
) -> list[Cores]:
    """Pulls each estimate towards those of its siblings, as far as they may be the same.

    A real server slows down gradually, so it seems to have fewer cores the lighter its load.
    Siblings are therefore compared on the populations that both saw, and the more crowded one
    counts for more.
    """
    counts = np.array([one.count for one in estimates])
    logs, variances = np.log(counts), np.array([np.var(np.log(one.draws)) for one in estimates])
    grid = np.linspace(logs.min() - 0.4, logs.max() + 0.4, _GRID_POINTS)
    populations = np.arange(int(4 * counts.max()) + 8)
    tables = [_work_by_population(one, np.exp(grid), len(populations)) for one in occupancies]
    seen, work = (np.array(part) for part in zip(*tables, strict=True))

    matched = np.array([_roots(np.minimum(seen[i], seen), work[i], grid) for i in range(len(seen))])
    noise = 2 * np.maximum(variances[:, None], variances) + _LIKE**2
    pool = np.array(pools)
    prior = np.where((pool[:, None] == pool) & (pool != ""), _SAME_POOL, _SAME_SERVICE)
    # The populations that both saw may tell nothing, and then the estimates themselves must do.
    difference = np.where(np.isnan(matched + matched.T), logs[:, None] - logs, matched - matched.T)
    same, other = (
        chance * np.exp(-(difference**2) / (2 * variance)) / np.sqrt(variance)
        for chance, variance in ((prior, noise), (1 - prior, noise + _UNLIKE**2))
    )
    is_own = np.eye(len(logs))
    likeness = (1 - is_own) * same / (same + other)
    excess = (seen * np.maximum(populations - counts[:, None], 0) ** 2).sum(axis=1)
    weights = (likeness + is_own) * excess
    shifts = np.exp(likeness.max(axis=1) * (weights @ logs / weights.sum(axis=1) - logs))
    return [
        replace(one, count=one.count * float(shift), draws=one.draws * shift)
        for one, shift in zip(estimates, shifts, strict=True)
    ]


def _work_by_population(one: Occupancy, cores: Floats, populations: int) -> tuple[Floats, Floats]:
    """By the number present on arrival: the intervals, and their mean log work by `cores`."""
    start, classes = one.start, one.classes
    earlier = np.searchsorted(np.sort(start), start)
    done = np.searchsorted(np.sort(start + one.durations), start, side="right")
    present = np.clip(1 + earlier - done, 1, populations - 1)
    seen, sizes = np.bincount(present, minlength=populations), np.bincount(classes)
    table = np.empty((populations, len(cores)))
    for column, count in enumerate(cores.tolist()):
        work = one.profile.work(count)
        logs = np.log(work / (np.bincount(classes, work) / sizes + 1e-12)[classes] + 0.1)
        logs -= (np.bincount(classes, logs) / sizes)[classes]
        table[:, column] = np.bincount(present, logs, populations) / np.maximum(seen, 1)
    return seen.astype(float), table


def _roots(weights: Floats, work: Floats, grid: Floats) -> Floats:
    """For each row of weights by population: where work stops falling with it, else NaN."""
    populations = np.arange(weights.shape[1])
    usual = weights @ populations / np.maximum(weights.sum(axis=1), 1)
    covariances = np.maximum.accumulate((weights * (populations - usual[:, None])) @ work, axis=1)
    return np.array([np.interp(0, row, grid, np.nan, np.nan) for row in covariances])


def _contradictions(tree: Tree, replicas: list[_Sibling], cores: list[Cores]) -> list[str]:
    return [
        f"{label} is given {one.given:g} cores, but slows down as if it had "
        f"{one.bounds.estimate.count:.2g}. Leave out its --cores to use that."
        for label, one, chosen in zip(tree.names.labels, replicas, cores, strict=True)
        if one.given is not None and one.bounds.estimate and not chosen.workers
        if not one.bounds.low / 1.25 <= max(one.given, 1) <= one.bounds.high * 1.25
    ]


def _unknown_cores(survey: Survey, cores: list[Cores]) -> list[str]:
    names, remains = survey.tree.names, survey.presence.remains
    if survey.traffic.is_sampled:
        reason = f"{survey.traffic.blur} hides the core counts, since it hides what ran at once"
        guess = "a cautious guess"
    else:
        reason = "The data cannot tell the cores of replicas that were rarely full"
        guess = "a guess at the low end of what the data allows"
    taken, unknown = [], []
    for source, words in (("assumed", guess), ("sibling", "those of their siblings")):
        if chosen := [i for i, one in enumerate(cores) if one.source == source and remains[i]]:
            counts = (f"{names.labels[i]} ({cores[i].count:.3g})" for i in chosen)
            taken.append(f"{words}: {listing(counts)}")
            unknown += chosen
    if not unknown:
        return []
    return [
        f"{reason}. The model takes {'; and '.join(taken)}. Answers at a higher load depend on it; "
        f"give the real counts with {cores_flags(names.service_of[i] for i in unknown)}"
    ]

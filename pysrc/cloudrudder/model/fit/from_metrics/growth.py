"""The limit that explains how a service's latency grew with its load, beyond its calls and cores.

Each candidate is a queue: fewer cores than the limit, workers, connections to a peer, or the slots
of a dependency or of a callee. Erlang's formula gives its wait at each load, for each size. One is
taken if it fits the measured means far better than no limit does.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cloudrudder.arrays import Floats
from cloudrudder.model.fit.from_metrics.curves import Curve, Peer
from cloudrudder.model.fit.from_metrics.loads import WIDE_RANGE
from cloudrudder.model.fit.slots.averages import UNNOTICED, UNRECORDED, queueing_waits

Kind = Literal["dependency", "workers", "cores", "callee", "connections"]
_SIZES = np.array([*range(1, 17), *range(18, 33, 2), *range(36, 65, 4), *range(72, 257, 8)], float)
_HOLDS = np.geomspace(0.1, 1.25, 96)
"""Times for which a slot may be held, as parts of a time that includes the wait for it."""
_CLEAR, _BENT, _PLAUSIBLE = 14.0, 2.0, 2.0
"""Chi squared."""
_LEAST_GROWTH, _PLAIN_GROWTH = 0.01, 0.08
"""Of a latency. Between the two, a queue must also fit clearly better than a straight line."""
_NEARLY = 0.1
"""Above them, it may fit worse than the line by this part of its gain."""
_INEXACT = 0.2
"""Of a gain. Workers that wait for cores and calls follow the formula least."""
_MOSTLY = 0.7
ON_THE_PATH = 0.5
"""At least this part of the processor time that a request takes delays its answer."""


@dataclass(frozen=True)
class Limit:
    kind: Kind
    service: str
    peer: str
    sizes: dict[int, int]
    """By replica of the service, unless all share one or it is the callee's: then by -1."""
    hold: float
    """The part of a dependency's recorded time that is left without the wait."""
    is_in_every_pod: bool

    def __str__(self) -> str:
        sizes = " or ".join(map(str, sorted(set(self.sizes.values()))))
        s = "" if sizes == "1" else "s"
        pods = f"{'each pod' if self.is_in_every_pod else 'some pods'} of {self.service}"
        return {
            "cores": f"{sizes} core{s} in {pods}",
            "workers": f"{sizes} worker{s} in {pods}",
            "callee": f"{sizes} worker{s} in each pod of {self.peer}",
            "connections": f"{sizes} connection{s} from {pods} to {self.peer}",
            "dependency": f"{sizes} call{s} at once in {self.peer}",
        }[self.kind]


@dataclass(frozen=True, eq=False)
class Growth:
    limit: Limit | None
    waiting: dict[int, float]
    """By replica: its time that is neither processor, calls nor queue, less the least of them."""
    room: float
    """The mean wait for slots that may have gone unseen, as a part of their holding time."""


@dataclass(frozen=True, eq=False)
class Scene:
    """One service. `cores` is by its replica, and is what each may use."""

    service: str
    curves: list[Curve]
    cores: Floats
    peers: list[Peer]
    latencies: Mapping[str, Floats]
    """Of every service, by band."""
    variation: float
    takes_turns: bool
    includes_queueing: bool
    """Whether its latency holds the wait for a worker."""
    traced: float
    """The visits from which its dependencies' times are known."""
    timed: Mapping[str, Floats]
    """By band: those times, where the metrics have them too."""
    callees: Mapping[str, "Scene"]
    """Those of its peers whose own latency leaves out the wait for a worker."""

    def arrivals(self, curve: Curve) -> Floats:
        """The squared coefficient of variation of the gaps between a pod's requests."""
        return curve.rate / curve.total if self.takes_turns else np.ones(len(curve.rate))

    def computing(self, curve: Curve, cores: Floats | float) -> Floats:
        """The mean time on a pod's processors."""
        speed, count = np.minimum(cores, 1), np.maximum(cores, 1)
        waits = queueing_waits(curve.cores / speed, count, self.arrivals(curve), 1.0)
        return np.asarray(curve.work / speed * (1 + waits))

    def own_cores(self, curve: Curve) -> float:
        return float(min(self.cores[curve.members[0]], _SIZES[-1]))

    def time_of(self, peer: Peer, curve: Curve) -> Floats:
        if not math.isnan(peer.delay):
            return np.full(len(curve.bands), peer.delay)
        known = self.latencies.get(peer.name, np.full(1 + max(curve.bands), np.nan))[curve.bands]
        return np.zeros(len(known)) if np.isnan(known).any() else known

    def variation_of(self, peer: Peer) -> float:
        return self.variation if math.isnan(peer.variation) else peer.variation

    def calls(self, curve: Curve, *, surely: bool = False) -> Floats:
        parts = (
            (one.surely if surely else one.calls) * self.time_of(one, curve) for one in self.peers
        )
        return sum(parts, np.zeros(len(curve.bands)))

    def rest(self, curve: Curve) -> Floats:
        """Of its latency, without calls and processor."""
        return curve.latency - self.calls(curve) - self.computing(curve, self.own_cores(curve))

    def allows(self, curve: Curve, cores: float) -> bool:
        """Whether so few cores could have served this pod as fast as it was seen to."""
        if curve.most_cores > 1.05 * cores or curve.cores.max() >= cores:
            return False
        least = ON_THE_PATH * self.computing(curve, cores)
        most = curve.latency - self.calls(curve, surely=True)
        grown = least - least[0] - (most - most[0]) > 3 * np.hypot(curve.errors, curve.errors[0])
        return not (grown | (least > most + 3 * curve.errors)).any()


class _Fit(NamedTuple):
    """Arrays are by size."""

    misfit: Floats
    rest: Floats
    """The constant time that is left."""
    load: Floats
    """On the slots, in the busiest band."""
    hold: Floats


def _fit(
    scene: Scene, curve: Curve, times: Floats, load: Floats, doubt: Floats | float = 0.0
) -> _Fit:
    """`times` and `load` are [size, hold, band]. Any constant may be added to the times."""
    weights, left = curve.errors**-2, curve.latency - scene.calls(curve) - times
    # Parallel calls hide behind each other, and some work is not on the path.
    least = (
        -(scene.calls(curve) - scene.calls(curve, surely=True) + curve.work).max()
        - 2 * curve.errors.max()
    )
    rest = np.maximum(left @ weights / weights.sum(), least)
    return _best_hold((left - rest[..., None]) ** 2 @ weights + doubt, rest, load)


def _best_hold(misfit: Floats, rest: Floats, load: Floats) -> _Fit:
    best = np.arange(len(misfit)), misfit.argmin(axis=1)
    peak = np.broadcast_to(load.max(axis=-1), misfit.shape)
    return _Fit(misfit[best], rest[best], peak[best], _HOLDS[best[1]])


_BY_SIZE, _BY_HOLD = _SIZES[:, None, None], _HOLDS[:, None]


def _without_limit(scene: Scene, curve: Curve) -> _Fit:
    times = scene.computing(curve, scene.own_cores(curve))[None, None]
    return _fit(scene, curve, times, 0 * times)


def _fewer_cores(scene: Scene, curve: Curve) -> _Fit:
    cores = np.minimum(_BY_SIZE, scene.own_cores(curve))
    return _fit(scene, curve, scene.computing(curve, cores), curve.cores[None, None])


def _workers(scene: Scene, curve: Curve) -> _Fit:
    cores = scene.own_cores(curve)
    # Few workers also keep requests from crowding the cores.
    crowding = np.maximum(1 - (cores / _BY_SIZE) ** 2, 0)
    known = (
        scene.calls(curve) + curve.work + crowding * (scene.computing(curve, cores) - curve.work)
    )
    held = _BY_HOLD * curve.latency.min() + known - known.min(axis=-1, keepdims=True)
    load = curve.rate * held
    times = held * (1 + queueing_waits(load, _BY_SIZE, scene.arrivals(curve), scene.variation))
    # A worker is held for at least its processor time.
    is_too_short = (
        held < ON_THE_PATH * curve.work + scene.calls(curve, surely=True) - 2 * curve.errors
    ).any(axis=-1)
    weights, left = curve.errors**-2, curve.latency - times
    between_holds = (_HOLDS[1] / _HOLDS[0] - 1) * curve.latency.min()
    left -= np.clip(left @ weights / weights.sum(), -between_holds, between_holds)[..., None]
    misfit = left**2 @ weights + 1e9 * is_too_short
    return _best_hold(misfit, (held - known).mean(axis=-1), load)


def _calls_to(peer: Peer, *, is_shared: bool) -> Callable[[Scene, Curve], _Fit]:
    def fit(scene: Scene, curve: Curve) -> _Fit:
        rate, arrivals = (curve.total, 1.0) if is_shared else (curve.rate, scene.arrivals(curve))
        recorded, is_service = scene.time_of(peer, curve), math.isnan(peer.delay)
        held = recorded[None] if is_service else _BY_HOLD * recorded
        load = rate * peer.calls * held
        waits = queueing_waits(load, _BY_SIZE, arrivals, scene.variation_of(peer))
        times = scene.computing(curve, scene.own_cores(curve)) + peer.calls * (
            held * (1 + waits) - recorded
        )
        if is_service:
            return _fit(scene, curve, times, load)._replace(hold=np.ones(len(_SIZES)))
        # The recorded time is the hold, with some part of the wait when it was taken.
        is_timed = peer.name in scene.timed
        wait, noise = (waits[..., 0], 0) if is_timed else (waits.max(axis=-1), 1 / scene.traced)
        misses = np.maximum(np.log(_HOLDS), -np.log(_HOLDS * (1 + wait))).clip(0)
        return _fit(scene, curve, times, load, misses**2 / (noise + 0.03**2))

    return fit


def _workers_of(peer: Peer, callee: Scene) -> Callable[[Scene, Curve], _Fit]:
    def fit(scene: Scene, curve: Curve) -> _Fit:
        waits = np.zeros((len(_SIZES), 1, len(curve.bands)))
        weights = np.zeros(len(curve.bands))
        most = 0.0
        for own in callee.curves:
            rate, held, arrivals = (
                np.interp(curve.bands, own.bands, one)
                for one in (own.rate, own.latency, callee.arrivals(own))
            )
            share, load = len(own.members) * rate, np.nan_to_num(rate * held)
            waits += (
                share
                * np.nan_to_num(held)
                * queueing_waits(load, _BY_SIZE, arrivals, callee.variation)
            )
            weights, most = weights + share, max(most, float(load.max()))
        times = scene.computing(curve, scene.own_cores(curve)) + peer.calls * waits / weights
        return _fit(scene, curve, times, np.full((1, 1, 1), most))._replace(
            hold=np.ones(len(_SIZES))
        )

    return fit


def _is_ruled_out(scene: Scene, curves: list[Curve], kind: Kind, name: str) -> bool:
    """Where calls to a dependency are timed, they show whether the growth is theirs."""
    curve = max(curves, key=lambda one: _unexplained(scene, one)[0])
    rest, parts = scene.rest(curve), {}
    for peer in scene.peers:
        if peer.name in scene.timed:
            times = peer.calls * scene.timed[peer.name][curve.bands]
            parts[peer.name] = (times[-1] - times[0]) / (rest[-1] - rest[0])
    if blamed := [peer for peer, part in parts.items() if part > _MOSTLY]:
        return name not in blamed
    return kind == "dependency" and parts.get(name, 1) < 1 - _MOSTLY


def _candidates(scene: Scene) -> Iterator[tuple[Kind, str, Callable[[Scene, Curve], _Fit]]]:
    """Of those that fit equally well the first is taken, which leaves the fewest cures."""
    for peer in scene.peers:
        if not math.isnan(peer.delay):
            yield "dependency", peer.name, _calls_to(peer, is_shared=True)
    if scene.includes_queueing:
        yield "workers", "", _workers
    yield "cores", "", _fewer_cores
    for peer in scene.peers:
        if (callee := scene.callees.get(peer.name)) and callee.curves:
            yield "callee", peer.name, _workers_of(peer, callee)
    for peer in scene.peers:
        yield "connections", peer.name, _calls_to(peer, is_shared=False)
    if not scene.includes_queueing:  # a program's own clock seldom starts before it has a worker
        yield "workers", "", _workers


class _Found(NamedTuple):
    gain: float
    """In chi squared, over no limit."""
    over_line: float
    limit: Limit
    rests: dict[Curve, float]


def find_growth(scene: Scene, *, may_have_limit: bool) -> Growth:
    plain = {one: _without_limit(scene, one) for one in scene.curves if (one.errors > 0).all()}
    telling = {
        one: fit
        for one, fit in plain.items()
        if any(rate.max() >= WIDE_RANGE * rate.min() for rate in (one.rate, one.total))
    }
    growths = [_unexplained(scene, one) for one in telling]
    grown = max((growth for growth, _ in growths), default=0)
    found = _best_limit(scene, telling, grown) if may_have_limit and grown > _LEAST_GROWTH else None
    rests = {one: float(fit.rest[0]) for one, fit in plain.items()} | (found.rests if found else {})
    # Where the rest fell, the processor's queue was overrated, and may hide as much of another.
    room = max((abs(growth) + 2 * error for growth, error in growths), default=UNRECORDED)
    return Growth(
        found.limit if found else None,
        _differences(rests),
        float(np.clip(room, UNNOTICED, UNRECORDED if found else 1)),
    )


def _best_limit(scene: Scene, plain: Mapping[Curve, _Fit], grown: float) -> _Found | None:
    each = [
        _sized(kind, scene, peer, {one: fit(scene, one) for one in plain}, plain)
        for kind, peer, fit in _candidates(scene)
        if not _is_ruled_out(scene, list(plain), kind, peer)
    ]
    needed = [_BENT if grown < _PLAIN_GROWTH else -_NEARLY * one.gain for one in each]
    if not any(one.gain and one.over_line > least for one, least in zip(each, needed, strict=True)):
        return None
    best, to_beat = None, _CLEAR
    for one in each:
        if one.gain > to_beat:
            margin = _INEXACT * one.gain if one.limit.kind == "workers" else 0
            best, to_beat = one, one.gain + max(margin, _PLAUSIBLE)
    return best


def _misfit_of_line(scene: Scene, curve: Curve) -> float:
    """Caches, collectors and neighbours slow a real service down evenly, and set it no limit."""
    rest = scene.rest(curve)
    line = np.polyfit(curve.total, rest, 1, w=1 / curve.errors)
    return float(np.sum(((rest - np.polyval(line, curve.total)) / curve.errors) ** 2))


def _unexplained(scene: Scene, curve: Curve) -> tuple[float, float]:
    """The part of its latency at the highest load by which the rest had grown, and its error."""
    rest = scene.rest(curve)
    error = math.hypot(curve.errors[0], curve.errors[-1])
    return float((rest[-1] - rest[0]) / curve.latency[-1]), float(error / curve.latency[-1])


def _sized(
    kind: Kind, scene: Scene, peer: str, fits: Mapping[Curve, _Fit], plain: Mapping[Curve, _Fit]
) -> _Found:
    is_one = kind in ("dependency", "callee")
    families = defaultdict[object, list[Curve]](list)
    for curve in fits:
        families[is_one or curve.kind].append(curve)
    gain = over_line = 0.0
    sizes, rests, holds = dict[int, int](), dict[Curve, float](), []
    for family in families.values():
        misfit = np.sum([fits[one].misfit for one in family], axis=0)
        without = sum(float(plain[one].misfit[0]) for one in family)
        # A poor fit is no more precise than it is good.
        scale = max(misfit.min() / sum(len(one.bands) for one in family), 1)
        if (own := (without - misfit.min()) / scale) < _CLEAR:
            continue
        # Of the sizes that fit about as well, the one that runs out first.
        room = _SIZES / np.maximum(np.max([fits[one].load for one in family], axis=0), 1e-9)
        best = int(np.where(misfit <= misfit.min() + _PLAUSIBLE, room, np.inf).argmin())
        gain += without - float(misfit.min())
        over_line += sum(_misfit_of_line(scene, one) for one in family) - float(misfit.min())
        members = [-1] if is_one else [member for one in family for member in one.members]
        sizes |= dict.fromkeys(members, int(_SIZES[best]))
        rests |= {one: float(fits[one].rest[best]) for one in family}
        holds += [(own, float(fits[one].hold[best])) for one in family]
    _, hold = max(holds, default=(0, 1.0))
    limit = Limit(kind, scene.service, peer, sizes, hold, len(sizes) == len(scene.cores))
    return _Found(gain, over_line, limit, rests)


def _differences(rests: Mapping[Curve, float]) -> dict[int, float]:
    """Where a pod is clearly slower than its siblings for another reason than the processor."""
    if not rests:
        return {}
    fastest = min(rests, key=lambda one: max(rests[one], 0) + 2 * one.errors.min())
    return {
        member: excess
        for one, rest in rests.items()
        if (excess := rest - max(rests[fastest], 0))
        > max(0.1 * one.latency.min(), 4 * math.hypot(one.errors.min(), fastest.errors.min()))
        for member in one.members
    }

"""Each replica's workers: from its visits, and from the processes that served them."""

from dataclasses import dataclass, replace

import numpy as np

from cloudrudder.arrays import Floats, Ints
from cloudrudder.model.fit.shapes import are_proxy_waits
from cloudrudder.model.fit.slots.hidden_queue import hidden_queue
from cloudrudder.model.fit.slots.pile_up import pile_up
from cloudrudder.model.fit.slots.scene import Scene
from cloudrudder.model.fit.slots.search import Findings, Holders, Stays, search, under_way
from cloudrudder.traces.columns import rows_by_number
from cloudrudder.traces.spans import Kind
from cloudrudder.traces.times import MILLISECOND

_FEWEST_CLASHES = 15
"""The times that two requests would have met in one process, had it been free to take both."""
_FEWEST_PER_PROCESS = 3
"""A process that was seen less often suggests others that were never seen."""


@dataclass(frozen=True, eq=False)
class WorkerSearch:
    """Holders are replicas, and stays are visits."""

    stays: Stays
    holders: Holders
    before: Findings
    """Where the wait lies before the visit's span."""
    inside: Findings
    """Where it lies at its start, as in the time that a proxy logs."""


def search_workers(scene: Scene) -> WorkerSearch:
    tree, visits, given = scene.tree, scene.tree.visits, scene.given.workers
    stays, replica = _stays(scene), np.where(visits.is_refused, -1, visits.replica)
    holders = Holders(
        replica, tree.service[visits.replica], scene.recording, given, scene.traffic.is_sampled
    )
    before = search(stays, holders, pile_up)

    inside = _search_inside(scene, stays, holders, before)
    return WorkerSearch(stays, holders, _with_processes(scene, stays, holders, before), inside)


def _search_inside(scene: Scene, stays: Stays, holders: Holders, before: Findings) -> Findings:
    """A queue further down looks just like one here, so only a given size is taken as a limit."""
    tree, visits, calls = scene.tree, scene.tree.visits, scene.tree.calls
    made, called = np.flatnonzero(~are_proxy_waits(tree)), np.full(len(stays.start), np.inf)
    np.minimum.at(called, calls.visit[made], (visits.start[calls.visit] + calls.start)[made] / 1e9)
    # Logs are in milliseconds. A queue in a replica that calls nobody is fitted with its cores.
    may_hide = np.zeros(len(tree.replicas), bool)
    may_hide[visits.replica[calls.visit[made]]] = tree.resolution >= MILLISECOND
    may_hide[list(before.sizes)] = False
    may_hide[[n for n, size in holders.given.items() if before.needed.get(n, 0) > size]] = True
    hiding = np.where(may_hide[visits.replica], holders.number, -1)
    found = search(stays, replace(holders, number=hiding), hidden_queue)
    found = found.without(np.setdiff1d(list(found.sizes), list(holders.given)), hiding)

    # Once it has made a call, a visit surely has its worker.
    calling = replace(holders, number=np.where(called < stays.end, hiding, -1), given={})
    sure = search(replace(stays, start=called), calling, pile_up)
    return replace(
        found,
        proven={n: max(count, sure.proven.get(n, 1)) for n, count in found.proven.items()},
        needed={n: max(count, sure.needed.get(n, 1)) for n, count in found.needed.items()},
    )


def _stays(scene: Scene) -> Stays:
    visits, calls = scene.tree.visits, scene.tree.calls
    began, ended = np.zeros(len(visits.start), np.int64), scene.recorded.copy()
    lead = np.full(len(began), np.nan)
    # A job that runs in turn with others looks queued, but no request waits for it.
    spans, rows = scene.traffic.spans, scene.traffic.visits.row[scene.traffic.in_window]
    lead[visits.is_background & (spans.kind[rows] != Kind.CONSUMER)] = 0
    untimed = np.flatnonzero((calls.callee >= 0) & ~calls.on_own_clock & scene.shapes.is_awaited)
    lead[calls.callee[untimed]] = 1e9 * scene.shapes.lead[untimed]
    timed = np.flatnonzero(scene.is_timed)
    lead[calls.callee[timed]] = calls.duration[timed] - scene.recorded[calls.callee[timed]]

    is_queue, is_outside = (
        are_proxy_waits(scene.tree, queues_only=True),
        are_proxy_waits(scene.tree),
    )
    queued, sending = np.flatnonzero(is_queue), np.flatnonzero(is_outside & ~is_queue)
    began[calls.visit[queued]], ended[calls.visit[sending]] = (
        calls.duration[queued],
        calls.start[sending],
    )
    is_behind_proxy = np.isin(visits.replica, visits.replica[calls.visit[queued]])
    lead = np.where(is_behind_proxy, np.nan_to_num(lead) + began, lead)
    # A worker goes on with a request that its proxy has given up.
    is_cut = is_behind_proxy & scene.traffic.is_late[scene.traffic.in_window]
    last = np.flatnonzero(is_cut[calls.visit] & calls.on_own_clock & ~calls.is_message)
    np.maximum.at(ended, calls.visit[last], calls.start[last] + calls.duration[last])
    ended = np.maximum(ended, began)
    return scene.stays(visits.start + began, visits.start + ended, visits.endpoint, lead)


def _with_processes(scene: Scene, stays: Stays, holders: Holders, found: Findings) -> Findings:
    """Processes that each serve one request at a time give the limit, however light the load."""
    traffic, sizes, proven = scene.traffic, dict(found.sizes), dict(found.proven)
    process = traffic.spans.worker[traffic.visits.row[traffic.in_window]]
    for replica, rows in rows_by_number(np.where(process > 0, holders.number, -1)).items():
        if replica < 0 or traffic.is_sampled:
            continue
        rows = rows[holders.recording[rows] == holders.recording[rows].max()]
        rows = rows[np.argsort(stays.start[rows], kind="stable")]
        served = [stays.only(rows[own]) for own in rows_by_number(process[rows]).values()]
        # A process that is restarted takes the place of one that has ended.
        came, went = np.array([(one.start[0], one.end.max()) for one in served]).T
        processes = int(under_way(np.sort(came), went).max())
        if processes < 2:
            continue
        each = max(pile_up(one, 1).size for one in served)
        proven[replica] = max(proven[replica], processes * each)
        clashes = _expected_clashes(stays.start[rows], stays.end[rows], processes)
        is_whole = np.quantile([len(one.start) for one in served], 0.1) >= _FEWEST_PER_PROCESS
        if each == 1 and clashes >= _FEWEST_CLASHES and is_whole:
            sizes.setdefault(replica, processes)
    return replace(found, sizes=sizes, proven=proven)


def _expected_clashes(start: Floats, end: Floats, processes: int) -> float:
    others: Ints = under_way(start, end) - 1
    return float(np.minimum(others / processes, 1).sum())

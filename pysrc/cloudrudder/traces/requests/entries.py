"""Which root spans are the requests that predictions and limits cover."""

import re
from fnmatch import fnmatchcase

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.errors import listing, option, unknown_name
from cloudrudder.traces.columns import climb, number_rows
from cloudrudder.traces.requests.visits import Calls, Visits, are_marked
from cloudrudder.traces.spans import ORPHAN, ROOT, Kind, Role, Spans

HEALTH_CHECK = re.compile(
    r"grpc\.health\.|(^|[/ ])_*(health(z|y|[-_]?check)?|ready|readyz|readiness|livez|liveness|ping)"
    r"(/(live|ready|liveness|readiness))?/?$|(^| )/metrics$|/app-health/",
    re.IGNORECASE,
)


def is_health_check(operation: str) -> bool:
    return bool(HEALTH_CHECK.search(operation))


def are_health_checks(spans: Spans, rows: Ints) -> Mask:
    return np.array([is_health_check(name) for name in spans.names])[spans.operation[rows]]


def entry_name(service: str, operation: str) -> str:
    return f"{service}:{operation}" if operation else service


def are_only_load(spans: Spans, visits: Visits) -> Mask:
    """Roots that no user waits for: consumers, mirrors, and what a trace or a stream set off."""
    rows = visits.row
    is_load = np.isin(spans.role[rows], (Role.MIRROR, Role.FOLLOWS)) | (spans.parent[rows] >= 0)
    return np.asarray((visits.caller < 0) & (is_load | (spans.kind[rows] == Kind.CONSUMER)))


def find_entries(
    spans: Spans, visits: Visits, calls: Calls, is_stream: Mask
) -> tuple[Mask, list[str]]:
    """The visits that are entries, failed ones included, and warnings about the choice."""
    service, operation = spans.service[visits.row], spans.operation[visits.row]
    is_top = (visits.caller < 0) & ~is_stream
    is_root, is_load = is_top & (spans.parent[visits.row] == ROOT), are_only_load(spans, visits)
    endpoint, firsts = number_rows(service, operation)
    names = [(spans.names[service[v]], spans.names[operation[v]]) for v in firsts]

    warnings = []
    if spans.entry:
        chosen = np.zeros(len(endpoint), bool)
        for text in spans.entry:
            named = [
                text == entry_name(s, o) or (text == s and not is_health_check(o)) for s, o in names
            ]
            found = np.array(named)[endpoint] & is_top
            if not found.any():
                tops = [names[e] for e in np.unique(endpoint[is_top])]
                known = [s for s, _ in tops] + [entry_name(s, o) for s, o in tops]
                place = f"{option('entry')} {text}"
                raise unknown_name(place, "entry with root spans", text, known)
            # Behind an untraced gateway, every request to the entry names a missing parent.
            chosen |= _preferring(_preferring(found, ~is_load), is_root)
    else:
        is_check = np.array([is_health_check(o) for _, o in names])[endpoint]
        is_mirror = are_marked(spans, visits, Role.MIRROR)
        is_mirror = is_mirror[climb(visits.caller, is_mirror | (visits.caller < 0))[0]]
        is_called = (visits.caller >= 0) & ~is_mirror & ~is_stream
        from_outside = is_called & (service != service[visits.caller])
        candidates = _preferring((is_root | (is_top & is_load)) & ~is_check, ~is_load)
        candidates &= spans.parent[visits.row] != ORPHAN
        # Where every service with roots is also called, as by a callback, all roots count.
        chosen = _preferring(candidates, ~np.isin(service, service[from_outside]))
        if (passed_over := is_root & is_load & ~candidates & ~is_check).any():
            others = listing(entry_name(*names[e]) for e in np.unique(endpoint[passed_over]))
            warnings.append(
                "Queue consumers, mirrored requests and work that follows from another trace only "
                f"add load: {others}. If their latency counts, name them with --entry."
            )
        for code in _called_without_context(spans, visits, calls, chosen):
            chosen = chosen & (service != code)
            warnings.append(
                f"The roots of {spans.names[code]} look like calls that lost their trace context, "
                "so they only add load. If they are users' requests, name them with --entry."
            )

    for pattern in spans.exclude:
        matches = [
            any(fnmatchcase(n, pattern) for n in (s, o, o.partition(" ")[2], entry_name(s, o)))
            for s, o in names
        ]
        excluded = np.array(matches)[endpoint] & (visits.caller < 0)
        if not excluded.any():
            warnings.append(f"--exclude {pattern} matches no service or operation of a root span.")
        chosen &= ~excluded
    return chosen, warnings


def _preferring(choices: Mask, is_preferred: Mask) -> Mask:
    return choices & is_preferred if (choices & is_preferred).any() else choices


def _called_without_context(spans: Spans, visits: Visits, calls: Calls, roots: Mask) -> list[int]:
    """Services whose roots call nobody, while other entries' calls that match them have no callee.

    A call matches by its peer or its operation. So does any that has lost its callee.
    """
    service = spans.service[visits.row]
    callers = np.unique(service[visits.caller[visits.caller >= 0]])
    is_bare = (calls.callee < 0) & roots[visits.root[calls.visit]]
    is_bare &= np.isin(service[visits.root[calls.visit]], callers)
    rows, is_lost, found = calls.row[is_bare], calls.is_lost[is_bare], []
    for code in np.setdiff1d(service[roots], callers).tolist() if len(rows) else ():
        own = visits.row[roots & (service == code)]
        is_named = (spans.peer[rows] == code) | np.isin(spans.operation[rows], spans.operation[own])
        if (is_lost | is_named).sum() >= 0.8 * len(own) and is_lost.sum() + is_named.sum() >= 20:
            found.append(code)
    return found

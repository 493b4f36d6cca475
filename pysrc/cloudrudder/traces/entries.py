"""Which root spans are the requests that predictions and limits cover."""

import re
from fnmatch import fnmatchcase

import numpy as np

from cloudrudder.arrays import Mask
from cloudrudder.errors import unknown_name
from cloudrudder.traces.columns import number_rows
from cloudrudder.traces.spans import ROOT, Spans
from cloudrudder.traces.visits import Visits

_HEALTH_CHECK = re.compile(
    r"grpc\.health\.|(^|[/ ])_*(health(z|y|[-_]?check)?|ready|readyz|readiness|livez|liveness|ping)"
    r"(/(live|ready|liveness|readiness))?/?$|(^| )/metrics$|/app-health/",
    re.IGNORECASE,
)


def entry_name(service: str, operation: str) -> str:
    return f"{service}:{operation}" if operation else service


def find_entries(spans: Spans, visits: Visits) -> tuple[Mask, list[str]]:
    """The visits that are entries, failed ones included, and warnings about the choice."""
    service, operation = spans.service[visits.row], spans.operation[visits.row]
    is_top, is_root = visits.caller < 0, spans.parent[visits.row] == ROOT
    endpoint, firsts = number_rows(service, operation)
    names = [(spans.names[service[v]], spans.names[operation[v]]) for v in firsts]

    if spans.entry:
        chosen = np.zeros(len(endpoint), bool)
        for text in spans.entry:
            named = [
                text == entry_name(s, o) or (text == s and not _HEALTH_CHECK.search(o))
                for s, o in names
            ]
            found = np.array(named)[endpoint] & is_top
            if not found.any():
                tops = [names[e] for e in np.unique(endpoint[is_top])]
                known = [s for s, _ in tops] + [entry_name(s, o) for s, o in tops]
                raise unknown_name(f"--entry {text}", "entry with root spans", text, known)
            # Behind an untraced gateway, every request to the entry names a missing parent.
            chosen |= found & is_root if (found & is_root).any() else found
    else:
        is_check = np.array([bool(_HEALTH_CHECK.search(o)) for _, o in names])[endpoint]
        from_outside = ~is_top & (service != service[visits.caller])
        candidates = is_root & ~is_check
        chosen = candidates & ~np.isin(service, service[from_outside])
        # Where every service with roots is also called, as by a callback, all roots count.
        chosen = chosen if chosen.any() else candidates

    warnings = []
    for pattern in spans.exclude:
        matches = [
            any(fnmatchcase(n, pattern) for n in (s, o, o.partition(" ")[2], entry_name(s, o)))
            for s, o in names
        ]
        excluded = np.array(matches)[endpoint] & is_top
        if not excluded.any():
            warnings.append(f"--exclude {pattern} matches no service or operation of a root span.")
        chosen &= ~excluded
    return chosen, warnings

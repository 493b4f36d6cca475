"""The step that all proxies' logs share: from logged requests to spans.

Readers keep their requests as rows. Whose a server is, and which request led to which, shows only
when every file is read.
"""

import struct
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from cloudrudder.arrays import Ints, Mask
from cloudrudder.traces.builder import Label, SpanBuilder, check_times, short_id
from cloudrudder.traces.columns import climb, number_rows, rows_by_number
from cloudrudder.traces.formats.addresses import operation_of, remote_address, server_address
from cloudrudder.traces.formats.logged_request import (
    ANSWERED_BY_PROXY,
    LoggedRequest,
    role_and_status,
)
from cloudrudder.traces.formats.reader import Reader
from cloudrudder.traces.formats.routes import Lines, Route, name_services, place_servers
from cloudrudder.traces.formats.tiers import find_callers
from cloudrudder.traces.ids import Ids
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.spans import (
    ORPHAN,
    OUTSIDE_THE_SERVER,
    REPEAT,
    SHARED_QUEUE,
    Kind,
    Role,
)
from cloudrudder.traces.statuses import IS_FAILURE
from cloudrudder.traces.times import LOG_ROUNDING

_LINE = np.dtype(
    [
        *((name, np.uint64) for name in ("id", "caller", "request_id", "client")),
        *((name, np.int64) for name in ("start", "answer", "end", "queued", "route")),
    ]
)
_PACKED = struct.Struct("=4Q5q")
_MOST_COUNTED = 200_000
_NOT_LOGGED = 2**63  # an id that no line has


class AccessLog(Reader):
    """A reader of a proxy's log. It makes a `LoggedRequest` of each line, and calls `add`."""

    def start(self) -> None:
        self.lines = bytearray()
        self.routes: dict[Route, int] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def served_behind_sidecars(self) -> Iterable[tuple[tuple[int, str], str]]:
        """After `finish`: the `short_id` of a request id with a pod's address, and its service."""
        return ()

    def numbered(self, text: str, file: InputFile) -> tuple[str, int]:
        """For lines that two requests may have in common. Only another file can repeat one."""
        if len(self._counts) > _MOST_COUNTED:
            self._counts = Counter(dict(list(self._counts.items())[_MOST_COUNTED // 2 :]))
        self._counts[file.name, text] += 1
        return text, self._counts[file.name, text]

    def add(
        self, request: LoggedRequest, identity: Hashable, file: InputFile, caller: Hashable = None
    ) -> None:
        """A request with the identity and the times of another is a repeat.

        `caller` is the identity of the request that this one is part of, if its line tells that.
        """
        role, status = role_and_status(request)
        start, end = request.start, request.end
        check_times(start, end)
        server = "" if role is Role.OWN_ANSWER else server_address(request.server or "")
        service = request.service or request.group or file.stem
        route = Route(
            service,
            server,
            operation_of(request.method, request.target),
            status,
            role,
            request.group,
            request.server_is_name,
            bool(request.group) or service != file.stem,
            request.listener,
            file.name,
        )
        if self.pools.keys and request.attributes and role is not Role.OWN_ANSWER:
            self.pools.note(service, server or service, request.attributes)
            if not request.server_is_name:  # its service may yet get another name
                self.pools.note(None, server, request.attributes)
        client = remote_address(request.client)
        self.lines += _PACKED.pack(
            short_id((identity,)),
            0 if caller is None else short_id((caller,)),
            short_id(request.request_id) if len(request.request_id) > 1 else 0,
            short_id(client) if client else 0,
            start,
            end if request.answer is None else min(max(request.answer, start), end),
            end,
            request.queued,
            self.routes.setdefault(route, len(self.routes)),
        )


def add_logged(logs: list[AccessLog], table: SpanBuilder) -> None:
    """Take the requests out of all readers of access logs, and add their spans to the table."""
    if not any(log.lines for log in logs):
        return
    lines, routes = _gathered(logs)
    _, firsts = number_rows(lines["id"].view(np.int64), lines["start"], lines["end"])
    is_repeat = np.ones(len(lines["id"]), bool)
    is_repeat[firsts] = False
    _skip(lines, is_repeat, REPEAT, routes, table)
    is_own = np.array([route.role is Role.OWN_ANSWER for route in routes])[lines["route"]]
    if is_own.all():
        _skip(lines, is_own, ANSWERED_BY_PROXY, routes, table)
        return
    routes = name_services(lines, routes, table)
    routes = _without_sidecars_own(lines, routes, logs, table)
    if len(lines["id"]):
        caller, routes = find_callers(lines, routes, table)
        place_servers(lines, routes, table)
        _add_spans(lines, routes, caller, table)


def _without_sidecars_own(
    lines: Lines, routes: list[Route], logs: list[AccessLog], table: SpanBuilder
) -> list[Route]:
    """Of a request that a gateway and the pod's sidecar both log, the sidecar's line is kept."""
    served = {key: service for log in logs for key, service in log.served_behind_sidecars()}
    if not served:
        return routes
    hosts = [remote_address(route.server) for route in routes]
    meshed, names = set(), {}
    for request, number in zip(lines["request_id"].tolist(), lines["route"].tolist(), strict=True):
        if service := served.get((request, hosts[number])):
            meshed.add(hosts[number])
            names[routes[number].service] = service
    is_meshed = np.array([host in meshed for host in hosts])[lines["route"]]
    _skip(lines, is_meshed, "the server's own sidecar logs it too", routes, table)
    return [route._replace(service=names.get(route.service, route.service)) for route in routes]


def _gathered(logs: list[AccessLog]) -> tuple[Lines, list[Route]]:
    parts, routes = [], list[Route]()
    for log in logs:
        parts.append(np.frombuffer(log.lines, _LINE))
        parts[-1]["route"] += len(routes)
        routes += log.routes
        log.lines, log.routes = bytearray(), {}
    names = _LINE.names or ()
    return {name: np.concatenate([part[name] for part in parts]) for name in names}, routes


def _skip(lines: Lines, which: Mask, reason: str, routes: list[Route], table: SpanBuilder) -> None:
    if which.any():
        table.skip(reason, routes[lines["route"][which.argmax()]].file, int(which.sum()))
        for name in lines:
            lines[name] = lines[name][~which]


def _add_spans(lines: Lines, routes: list[Route], caller: Ints, table: SpanBuilder) -> None:
    """A line is a server span. Around it go its caller's wait, and its waits outside the server."""
    own, route, start, answer, end = (lines[n] for n in ("id", "route", "start", "answer", "end"))
    trace = own[climb(caller, caller < 0)[0]]
    files = list(dict.fromkeys(one.file for one in routes))
    numbers = {name: number for number, name in enumerate(files)}
    file = np.array([numbers[one.file] for one in routes])[route]

    def add(rows: Ints, ids: Ids, parent: Ids, times: tuple[Ints, Ints], label: Ints) -> None:
        for number, part in rows_by_number(file[rows]).items():
            columns = [column[rows[part]] for column in (trace, ids, parent, *times)]
            table.add_columns([*columns, label[part]], files[number], files[number])

    def labelled(labels: Iterable[Label]) -> Ints:
        return np.array([table.number(label) for label in labels], np.int32)

    def add_waits(is_waiting: Mask, ids: Ids, times: tuple[Ints, Ints], operation: str) -> None:
        rows = np.flatnonzero(is_waiting & is_served)
        used, which = np.unique(route[rows], return_inverse=True)
        waits = (
            Label(Kind.CLIENT, routes[n].service, routes[n].replica, operation, OUTSIDE_THE_SERVER)
            for n in used
        )
        add(rows, ids, own, times, labelled(waits)[which])

    called, call = np.flatnonzero(caller >= 0), own + np.uint64(1)
    pair, firsts = number_rows(route[caller[called]], route[called])
    calls = (_call(routes[route[caller[row]]], routes[route[row]]) for row in called[firsts])
    add(called, call, own[np.maximum(caller, 0)], (start, end), labelled(calls)[pair])

    parent = np.where(caller >= 0, call, np.uint64(0))
    parent[caller == ORPHAN] = _NOT_LOGGED
    add(np.arange(len(own)), own, parent, (start, end), labelled(map(_stay, routes))[route])

    is_served = np.array([one.role is not Role.OWN_ANSWER for one in routes])[route]
    has_failed = IS_FAILURE[[one.status for one in routes]][route]
    is_late = end - answer > np.maximum(LOG_ROUNDING, (end - start) / 10)
    add_waits(is_late & ~has_failed, own + np.uint64(2), (answer, end), "")
    queue = start, start + lines["queued"]
    # All lines of a service with a queue get the wait, so that they are of one shape.
    queueing = {
        routes[number].service for number in np.unique(route[lines["queued"] > LOG_ROUNDING])
    }
    has_queue = np.array([one.service in queueing for one in routes])[route]
    add_waits(has_queue, own + np.uint64(3), queue, SHARED_QUEUE)


def _stay(route: Route) -> Label:
    server = route.service, route.replica
    return Label(Kind.SERVER, *server, route.operation, status=route.status, role=route.role)


def _call(caller: Route, callee: Route) -> Label:
    server = caller.service, caller.replica
    return Label(Kind.CLIENT, *server, callee.operation, callee.service, callee.status)

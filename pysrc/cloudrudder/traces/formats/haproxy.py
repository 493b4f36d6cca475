"""HAProxy's `option httplog`, also with fields added or in its `clf` layout."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.formats.access_log import AccessLog
from cloudrudder.traces.formats.addresses import REQUEST_ID, method_and_target
from cloudrudder.traces.formats.logged_request import LoggedRequest
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.statuses import ERROR, IS_FAILURE, TIMEOUT, http_status
from cloudrudder.traces.times import LOG_DATE, MILLISECOND, instant

_TIMER = r"\+?-?\d{1,10}"
# Operators add such fields as the host, header captures, the TLS version or a request id.
_ADDED = r'(?: (?:\{[^}]*\}|"[^"]*"|[^\s"{]\S*)){0,4}?'
_HTTP = re.compile(
    rf"\[(?P<date>{LOG_DATE})\]{_ADDED} (?P<frontend>\S+) (?P<backend>[^/\s]+)/(?P<server>\S+)"
    rf"{_ADDED} (?P<timers>(?:{_TIMER}/){{4}}{_TIMER}) (?P<status>-?\d+) \S+ (?:\S+ \S+ )?"
    r"(?P<state>\S{4}|\S\S) \S+/(?P<retries>\+?\d+) (?P<ahead>\d+)/\d+"
    r'(?:(?: \{[^}]*\}| [^\s"{]\S*| "[^"\s]*"(?= )){0,6} "(?P<request>[^"]*))?'
)
_CLF = re.compile(
    rf'\[(?P<date>{LOG_DATE})\] "(?P<request>[^"]*)" (?P<status>-?\d+) \S+ "[^"]*" "[^"]*" \d+ '
    r'(?P<ms>\d{1,3}) "(?P<frontend>[^"]*)" "(?P<backend>[^"]*)" "(?P<server>[^"]*)" '
    rf'(?P<timers>(?:{_TIMER} ){{4}}{_TIMER}) "?(?P<state>[^"\s]{{4}})"? '
    r"(?:\d+ ){4}(?P<retries>\+?\d+)(?: (?P<ahead>\d+))?"
)
_TCP = re.compile(rf"\[{LOG_DATE}\] \S+ [^/\s]+/\S+ (?:{_TIMER}/){{2}}{_TIMER} ")
_RETRIED = "HAProxy tried a request again, and the last server is given all of its time"


class HaproxyLine(NamedTuple):
    received: int
    timers: Sequence[int]
    """TR, Tw, Tc, Tr and Ta in ms, with -1 for a stage that was not reached."""
    backend: str
    server: str
    code: str
    request: str
    state: str = ""
    retries: int = 0
    frontend: str = ""
    client: str = ""
    request_id: str = ""


class HaproxyReader(AccessLog):
    name = "HAProxy"

    def read_line(self, text: str, file: InputFile, line: int) -> int | None:
        if match := _HTTP.search(text) or _CLF.search(text):
            return self.take_each([match], lambda one: self._add(one, file, line), file, line)
        if _TCP.search(text):
            cure = "Set `mode http` and `option httplog` in HAProxy's frontend."
            self.table.skip(BadRecord("a TCP connection, not a request", cure), file.at(line))
            return 0
        return None

    def _add(self, match: re.Match[str], file: InputFile, line: int) -> None:
        client = _client(match)
        values = HaproxyLine(
            instant(match["date"]) + (MILLISECOND * int(match["ms"]) if match.re is _CLF else 0),
            list(map(int, match["timers"].replace("/", " ").split())),
            match["backend"],
            match["server"],
            match["status"],
            match["request"] or "",
            match["state"],
            int(match["retries"]),
            match["frontend"],
            client if match.re is _CLF else client.rpartition(":")[0],
            _request_id(match),
        )
        text = client + match[0]
        # Only so can two requests have the same line. Otherwise a second one is a repeat.
        may_be_alike = values.timers[-1] <= 1 or values.client == "unix"
        self.add_line(values, self.numbered(text, file) if may_be_alike else text, file, line)

    def add_line(self, values: HaproxyLine, identity: Hashable, file: InputFile, line: int) -> None:
        reading, queued, connecting, answering, total = (
            MILLISECOND * timer if timer > 0 else 0 for timer in values.timers
        )
        start = values.received + reading
        answer = start + queued + connecting + answering
        if values.retries:
            self.table.remark(_RETRIED, file.at(line))
        frontend, backend, server = values.frontend.rstrip("~"), values.backend, values.server
        has_server = not server.startswith("<")
        request = LoggedRequest(
            start,
            max(values.received + total, answer),
            server if has_server else None,
            # Until a backend is chosen, the frontend's name stands in its place.
            backend if has_server or backend != frontend else "",
            *method_and_target(values.request),
            code=values.code,
            failure=_failure(values) if has_server else None,
            answer=answer,
            queued=queued if has_server else 0,
            request_id=values.request_id,
            client=values.client,
            listener=frontend,
            server_is_name=True,
            attributes={"backend": backend, "server": server},
        )
        self.add(request, identity, file)


def _client(match: re.Match[str]) -> str:
    """It stands before the date: with its port, or in `clf` before two dashes."""
    return match.string[: match.start()].removesuffix("- - ").rstrip().rpartition(" ")[2]


def _request_id(match: re.Match[str]) -> str:
    """From a captured header or `%ID`, between the queues and the request or after both."""
    text, (begin, end) = match.string, match.span("request")
    if match.re is _CLF or begin < 0 or len(text) - end + begin - match.end("ahead") < 32:
        return ""
    found = REQUEST_ID.search(text, match.end("ahead"), begin) or REQUEST_ID.search(text, end)
    return found[0] if found else ""


def _failure(values: HaproxyLine) -> int | None:
    """The termination state's first letter says who ended the request, if it did not end well."""
    cause = values.state[:1]
    if cause == "s":
        return TIMEOUT
    is_broken = values.code == "-1" or -1 in values.timers or cause in ("S", "R", "I", "D", "K")
    return ERROR if is_broken and not IS_FAILURE[http_status(values.code)] else None

"""`--log-format`: what the variables of the user's own format say of a request."""

from collections.abc import Collection, Hashable, Mapping

from cloudrudder.errors import InputError, listing, option
from cloudrudder.traces.builder import SpanBuilder
from cloudrudder.traces.formats.access_log import AccessLog
from cloudrudder.traces.formats.addresses import method_and_target
from cloudrudder.traces.formats.format_strings import Dialect, FormatString, Values
from cloudrudder.traces.formats.haproxy import HaproxyLine, HaproxyReader
from cloudrudder.traces.formats.layout_reader import NO_SERVER, LayoutReader
from cloudrudder.traces.formats.layouts import HAPROXY_JSON, Layout
from cloudrudder.traces.formats.logged_request import LoggedRequest
from cloudrudder.traces.formats.nginx import NginxReader
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.json_records import Record
from cloudrudder.traces.input.unwrapping import text_of
from cloudrudder.traces.pools import PoolFinder
from cloudrudder.traces.times import MILLISECOND, SECOND, instant

_NGINX_TIMES = ("msec", "time_iso8601", "time_local")
_HAPROXY_REQUEST_TIMES = ("tr", "[request_date(ms)]", "[request_date(us)]", "trg", "trl")
_HAPROXY_ACCEPT_TIMES = ("t", "[accept_date(ms)]", "[accept_date(us)]", "Ts", "T", "Tl")
_HAPROXY_WHOLE_SECONDS = ("trg", "trl", "Ts", "T", "Tl")
_APACHE_DURATIONS = {"D": "us", "{us}T": "us", "{ms}T": "ms"}
_APACHE_CLOCK = ("%Y", "%d", "%H", "%M", "%S")


class LogFormatReader(AccessLog):
    """A subclass for each dialect says what a format lacks, and hands a line's values on."""

    def __init__(
        self, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder, format: FormatString
    ) -> None:
        if lack := self.lack(format.names):
            raise InputError(
                f"{option('log_format')}: this {format.dialect} format has no {lack} to it, and "
                "record again."
            )
        self.format = format
        super().__init__(table, fields, pools)

    def lack(self, names: Collection[str]) -> str | None:
        raise NotImplementedError

    def read_values(self, values: Values, file: InputFile, line: int) -> int:
        return self.take_each([values], lambda one: self.add_values(one, file, line), file, line)

    def add_values(self, values: Values, file: InputFile, line: int) -> None:
        raise NotImplementedError

    def matches_start(self, head: bytes) -> bool:
        lines = head.split(b"\n", 3)[:3]
        return any(self.format.values_in_line(text_of(line)) for line in lines)

    def mismatch(self, unread: str | Record, place: str) -> str:
        if isinstance(unread, str):
            difference = self.format.mismatch(unread)
        else:
            difference = f"the keys are {listing(unread, 20)}"
        return (
            f"{place}: no line matches {option('log_format')}. Here {difference}. Give the "
            f"{self.format.dialect} format that wrote this file."
        )

    def recognises(self, record: Record) -> bool:
        return not self.lack(self.format.values_in_record(record))

    def read(self, record: Record, file: InputFile, line: int) -> int:
        return self.read_values(self.format.values_in_record(record), file, line)

    def read_line(self, text: str, file: InputFile, line: int) -> int | None:
        values = self.format.values_in_line(text)
        return None if values is None else self.read_values(values, file, line)


class _Nginx(LogFormatReader, NginxReader):
    def lack(self, names: Collection[str]) -> str | None:
        if not any(name in names for name in _NGINX_TIMES):
            return "time. Add $msec"
        return None if "request_time" in names else "duration. Add $request_time"

    def read_values(self, values: Values, file: InputFile, line: int) -> int:
        return NginxReader.read(self, values, file, line)

    def add_variables(
        self, values: Mapping[str, str], text: str, file: InputFile, line: int
    ) -> None:
        if "upstream_addr" in self.format.names:
            super().add_variables({"upstream_addr": "-", **values}, text, file, line)
            return
        end, is_own = instant(values["msec"]), values.get("upstream_response_time") in ("", "-")
        request = LoggedRequest(
            end - round(SECOND * float(values["request_time"])),
            end,
            None if is_own else "",
            values.get("upstream_name", "").strip("-"),
            *method_and_target(values["request"]),
            code=values.get("status", ""),
        )
        self.add(request, self.numbered(text, file), file)
        self.table.may_be_coarse.add(file.name)
        self.table.remark(f"{NO_SERVER}. Log $upstream_addr", file.at(line))


class _Haproxy(LogFormatReader, HaproxyReader):
    def lack(self, names: Collection[str]) -> str | None:
        if not any(name in names for name in _HAPROXY_REQUEST_TIMES + _HAPROXY_ACCEPT_TIMES):
            return "time. Add %tr"
        if _active_time(dict.fromkeys(names, "0")) is not None:
            return None
        if "Tt" in names:
            return "duration but %Tt, which includes the time that a connection lay idle. Add %Ta"
        return "duration. Add %Ta"

    def add_values(self, values: Values, file: InputFile, line: int) -> None:
        def text(*names: str) -> str:
            return next((values[name] for name in names if name in values), "")

        active = _active_time(values) or 0
        stages = [int(values.get(name, 0)) for name in ("TR", "Tw", "Tc")]
        answering = int(values.get("Tr", max(active - sum(max(one, 0) for one in stages), 0)))
        address = ":".join(values[name] for name in ("si", "sp") if name in values)
        server = text("s") or address
        if self.format.names.isdisjoint(("s", "si")):
            self.table.remark(f"{NO_SERVER}. Log %s", file.at(line))
        elif server[:1] in ("", "-"):
            server = "<NOSRV>"
        logged = HaproxyLine(
            _received(values, active),
            [*stages, answering, active],
            text("b"),
            server,
            text("ST"),
            text("r") or f"{text('HM')} {text('HU', 'HP', 'HPO', '[capture.req.uri]')}",
            text("tsc", "ts"),
            _timer(values, "rc"),
            text("ft", "f"),
            text("ci"),
            text("ID"),
        )
        self.table.may_be_coarse.add(file.name)
        self.add_line(logged, self.numbered(" ".join(values.values()), file), file, line)

    def add(
        self, request: LoggedRequest, identity: Hashable, file: InputFile, caller: Hashable = None
    ) -> None:
        request = request._replace(server_is_name="s" in self.format.names)
        super().add(request, identity, file, caller)


class HaproxyJsonReader(_Haproxy):
    def __init__(self, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder) -> None:
        super().__init__(table, fields, pools, FormatString(HAPROXY_JSON))

    def recognises(self, record: Record) -> bool:
        return "time_active" in record and "request_date" in record

    def read_line(self, text: str, file: InputFile, line: int) -> None:
        return None


class _Apache(LogFormatReader, LayoutReader):
    layout = Layout(
        name="Apache",
        mark="",
        start="begin",
        end="end",
        duration="duration",
        unit=1,
        server="{balancer_worker_name}e {balancer_worker_route}e",
        group="group",
        request_line="r",
        method="m",
        target="U",
        code=">s s",
        content_type="{content-type}o",
        request_id="{x-request-id}i",
        client="a h",
        no_server="If Apache is a balancer, log %{BALANCER_WORKER_NAME}e",
    )

    def lack(self, names: Collection[str]) -> str | None:
        if not _apache_times(dict.fromkeys(names, "1")):
            return "time. Add %{usec}t"
        if any(name in names for name in _APACHE_DURATIONS):
            return None
        if "T" in names or "{s}T" in names:
            return "duration but %T, which is in whole seconds. Add %D"
        return "duration. Add %D"

    def add_values(self, values: Values, file: InputFile, line: int) -> None:
        name = next(one for one in _APACHE_DURATIONS if one in values)
        edge, clock, fraction = max(_apache_times(values), key=lambda time: len(time[2]))
        record = {
            edge: instant(clock) + int(fraction.ljust(9, "0")),
            "duration": values[name] + _APACHE_DURATIONS[name],
            "group": values.get("{balancer_name}e", "").removeprefix("balancer://"),
        }
        self.add_record(values | record, file, line, " ".join(values.values()))


def log_format_reader(
    text: str, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder
) -> LogFormatReader:
    format = FormatString(text)
    if not format.names:
        raise InputError(
            f"{option('log_format')}: {text!r} has no variables. Paste the format itself, in "
            "single quotes, so that no shell replaces them."
        )
    readers = {Dialect.NGINX: _Nginx, Dialect.HAPROXY: _Haproxy, Dialect.APACHE: _Apache}
    return readers[format.dialect](table, fields, pools, format)


def _timer(values: Values, name: str) -> int:
    return max(int(values.get(name, 0)), 0)


def _active_time(values: Values) -> int | None:
    """HAProxy's `%Ta` in ms, or the same from other timers."""
    if "Ta" in values:
        return _timer(values, "Ta")
    if "Tt" in values and ("Tq" in values or "Ti" in values):
        return max(_timer(values, "Tt") - _idle_time(values, 0), 0)
    if "Tu" in values:
        return _timer(values, "Tu") - _timer(values, "Th")
    if "Tr" in values:
        return sum(_timer(values, name) for name in ("TR", "Tw", "Tc", "Tr", "Td"))
    return None


def _received(values: Values, active: int) -> int:
    """When HAProxy had the request's first byte."""
    name = next(one for one in _HAPROXY_REQUEST_TIMES + _HAPROXY_ACCEPT_TIMES if one in values)
    later = _timer(values, "ms") if name in _HAPROXY_WHOLE_SECONDS else 0
    if name in _HAPROXY_ACCEPT_TIMES:
        later += _idle_time(values, active)
    return instant(values[name]) + MILLISECOND * later


def _idle_time(values: Values, active: int) -> int:
    """From when HAProxy accepted the connection, or ended the request before, to the first byte."""
    if "Ti" in values:
        return _timer(values, "Th") + _timer(values, "Ti")
    if "Tq" in values:
        return max(_timer(values, "Tq") - _timer(values, "TR"), 0)
    return max(_timer(values, "Tt") - active, 0)


def _apache_times(values: Values) -> list[tuple[str, str, str]]:
    """Each as `begin` or `end`, its whole seconds, and the digits of its fraction."""
    times = []
    for edge in ("begin", "end"):
        own = {name.partition(":")[2]: one for name, one in values.items() if name.startswith(edge)}
        fraction = own.get("usec_frac") or own.get("msec_frac", "")
        clocks = [own[name] for name in ("sec", "%s") if name in own]
        if all(name in own for name in _APACHE_CLOCK) and (month := own.get("%m") or own.get("%b")):
            year, day, *time = (own[name] for name in _APACHE_CLOCK)
            date = f"{year}-{month}-{day}T" if month.isdigit() else f"{day}/{month}/{year}:"
            clocks.append(f"{date}{':'.join(time)} {own.get('%z', '')}")
        if edge == "begin" and "t" in values:
            clocks.append(values["t"].strip("[]"))
        times += [(edge, clock, fraction) for clock in clocks]
        for name, digits in (("msec", 3), ("usec", 6)):
            if name in own:
                times.append((edge, own[name][:-digits], own[name][-digits:]))
    return times

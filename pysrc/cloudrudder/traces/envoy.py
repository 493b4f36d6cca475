"""JSON access logs of Envoy and of Istio's sidecars."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from cloudrudder.errors import InputError, listing
from cloudrudder.traces.builder import BadRecord, SpanBuilder, check_times
from cloudrudder.traces.fields import field_flags, guess_fields, log_keys
from cloudrudder.traces.files import InputFile
from cloudrudder.traces.json_records import Record
from cloudrudder.traces.pool_attributes import PoolFinder
from cloudrudder.traces.reader import Reader
from cloudrudder.traces.sidecars import Direction, LogLine, add_joined

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_IDENTIFIER = re.compile(r"(?<=/)(\d+|[0-9a-fA-F-]{16,})(?=/|$)")
_OUTSIDE_THE_MESH = ("PassthroughCluster", "BlackHoleCluster")


class EnvoyReader(Reader):
    name = "Envoy or Istio JSON access logs"

    def __init__(self, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder) -> None:
        super().__init__(table, fields, pools)
        self._keys = log_keys(fields)
        self._lines: dict[LogLine, None] = {}
        self._count = 0
        self._checked_files: set[str] = set()

    def recognises(self, record: Record) -> bool:
        return self._keys["start_time"] in record and self._keys["duration"] in record

    def read(self, record: Record, file: InputFile, line: int) -> int:
        if file.name not in self._checked_files:
            self._checked_files.add(file.name)
            self._check_keys(record, file.at(line))

        def keep(item: Record) -> None:
            parsed = self._parse(item, file)
            if parsed in self._lines:
                self.table.skip("exact repeat", file.at(line))
            self._lines[parsed] = None

        return self.take_each([record], keep, file, line)

    def finish(self) -> None:
        add_joined(list(self._lines), self.table)

    def _check_keys(self, record: Record, place: str) -> None:
        """Refuse where carrying on without a key would misread the log."""
        guesses = guess_fields(record, self._keys)
        is_sidecar = "bound|" in str(record.get(self._keys["upstream_cluster"]))
        needed = ["upstream_host", "upstream_cluster", *["request_id"] * is_sidecar]
        missing = [self._keys[key] for key in needed if key in guesses]
        if missing:
            raise _missing_keys(place, record, missing, guesses)

    def _parse(self, record: Record, file: InputFile) -> LogLine:
        def text(key: str) -> str:
            value = record.get(self._keys.get(key, ""))
            return "" if value is None or value == "-" else str(value)

        method, path, status = text("method"), text("path"), text("response_code")
        if not path and self._keys["path"] in record and status in ("", "0"):
            raise BadRecord("a TCP connection, not a request")
        start = _timestamp(record[self._keys["start_time"]])
        end = start + round(float(text("duration")) * 1e6)
        check_times(start, end)
        direction, service = _cluster(text("upstream_cluster"))
        host = text("upstream_host").rpartition("/")[2]
        if direction is Direction.INBOUND and _is_loopback(host):
            host = text("downstream_local_address")
        address = host if direction is Direction.PLAIN else _pod_address(host)
        if self.pools.keys:
            subset = [*text("upstream_cluster").split("|"), "", ""][2]
            is_call = direction is Direction.OUTBOUND
            self.pools.note(None, address, {"subset": subset * is_call} | record)
        self._count += 1
        return LogLine(
            request=text("request_id") or self._count,
            direction=direction,
            start=start,
            end=end,
            address=address,
            caller=_pod_address(text("downstream_remote_address")),
            service=text("service") or service,
            operation=f"{method} {_route(path)}".strip(),
            failed=status == "0" or status.startswith("5"),
            file=file.name,
            stem=file.stem,
        )


def explain_unread(record: Record, fields: Mapping[str, str], place: str) -> InputError | None:
    """The flags that would make this record an access-log line, if it looks like one."""
    keys = log_keys(fields)
    guesses = guess_fields(record, keys)
    missing = [key for key in ("start_time", "duration") if keys[key] not in record]
    if not missing or len(guesses) + sum(key in record for key in keys.values()) < 3:
        return None
    flags = dict.fromkeys(missing, "KEY") | guesses
    return _missing_keys(place, record, [keys[key] for key in missing], flags)


def _missing_keys(
    place: str, record: Record, missing: list[str], flags: dict[str, str]
) -> InputError:
    return InputError(
        f"{place}: this access log has no key {' or '.join(map(repr, missing))}. "
        f"Its keys are {listing(sorted(record), 20)}. Check these flags and add them:\n"
        f"  {field_flags(flags)}"
    )


def _timestamp(value: Any) -> int:
    """Nanoseconds since 1970, from ISO 8601 or from a number whose size tells its unit."""
    if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            raise BadRecord("the start time is neither ISO 8601 nor since 1970") from None
        return 1000 * (
            ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
        )
    number = float(value)
    per_second = next((unit for unit in (1, 1e3, 1e6) if number < 1e11 * unit), 1e9)
    return 1000 * round(number * (1e6 / per_second))


@lru_cache(maxsize=4096)
def _cluster(name: str) -> tuple[Direction, str]:
    """Istio's clusters read `direction|port|subset|host`. Any other is a plain Envoy's."""
    if name in _OUTSIDE_THE_MESH:
        return Direction.EXTERNAL, name
    if name.startswith("InboundPassthroughCluster"):
        return Direction.INBOUND, ""
    parts = name.removesuffix(";").split("|")
    if len(parts) != 4:
        return Direction.PLAIN, name
    # A waypoint's `inbound-vip` line is a call to a service, like a sidecar's outbound one.
    direction = Direction.INBOUND if parts[0] == "inbound" else Direction.OUTBOUND
    return direction, parts[3].split(".")[0]


def _is_loopback(host: str) -> bool:
    return not host or host.startswith(("127.", "[::1]", "[::6]"))


@lru_cache(maxsize=4096)
def _pod_address(host: str) -> str:
    """A pod has one address and several ports. On loopback only the port tells servers apart."""
    address, _, port = host.rpartition(":")
    has_port = port.isdigit() and (":" not in address or address.endswith("]"))
    return address.strip("[]") if has_port and address and not _is_loopback(host) else host


@lru_cache(maxsize=4096)
def _route(path: str) -> str:
    """The path without its query and ids, so that `/users/7` and `/users/8` are one endpoint."""
    return _IDENTIFIER.sub("{id}", path.partition("?")[0])

"""`--field OURS=THEIRS`: the keys that readers look for, and guesses at what a log calls them."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from cloudrudder.errors import unknown_name
from cloudrudder.traces.json_records import Record

# Istio's default keys, each with what operators tend to call it instead.
_LOG_KEYS = {
    "start_time": r"start|^@?time(stamp)?$|^ts$|^date",
    "duration": r"^(request_|total_)?(duration|latency|elapsed|took)(_ms)?$",
    "request_id": r"req(uest)?.?id|trace.?id|correlation",
    "upstream_host": r"upstream.*(host|addr|ip)|^(backend|host)$",
    "upstream_cluster": r"cluster",
    "path": r"path|ur[il]$|route",
    "response_code": r"status|code$",
    "method": r"^(http_|request_)?method$",
    "downstream_local_address": r"downstream.*local",
    "downstream_remote_address": r"downstream.*remote",
}
_KEY_OF_COLUMN = {
    "trace": "request_id",
    "start": "start_time",
    "replica": "upstream_host",
    "operation": "path",
}
_OURS = [*_LOG_KEYS, "service", "trace", "start", "replica", "operation"]


def check_fields(fields: Mapping[str, str]) -> None:
    for ours, theirs in fields.items():
        if ours not in _OURS:
            raise unknown_name(f"--field {ours}={theirs}", "field", ours, _OURS)


def log_keys(fields: Mapping[str, str]) -> dict[str, str]:
    """The key in an access log for each of Istio's."""
    chosen = {_KEY_OF_COLUMN.get(ours, ours): theirs for ours, theirs in fields.items()}
    return {key: key for key in _LOG_KEYS} | chosen


def guess_fields(record: Record, keys: Mapping[str, str]) -> dict[str, str]:
    """A likely key of `record` for each of ours that it lacks."""
    unused = {key: value for key, value in record.items() if key not in keys.values()}
    guesses = {}
    for ours, pattern in _LOG_KEYS.items():
        if keys[ours] in record:
            continue
        for theirs, value in unused.items():
            if re.search(pattern, theirs, re.IGNORECASE) or _looks_like(ours, value):
                guesses[ours] = theirs
                del unused[theirs]
                break
    return guesses


def _looks_like(ours: str, value: Any) -> bool:
    pattern = {
        "start_time": r"\d{4}-\d\d-\d\dT",
        "path": r"/",
        "upstream_cluster": r"(in|out)bound\|",
    }
    return ours in pattern and isinstance(value, str) and bool(re.match(pattern[ours], value))


def field_flags(fields: Mapping[str, str]) -> str:
    return " ".join(f"--field {shlex.quote(f'{ours}={theirs}')}" for ours, theirs in fields.items())

"""How a span ended, as one number: `OK`, a gRPC code, an HTTP code from 400, `ERROR` or `TIMEOUT`.

A status is a failure if it is the server's fault, as OpenTelemetry's conventions have it for server
spans. The others, such as 404, are answers that a healthy server gives too.
"""

import re
from functools import lru_cache

import numpy as np

OK = 0
"""Also where nothing is recorded."""
ERROR, TIMEOUT = 600, 601
"""With no code that says so."""

_GRPC_NAMES = (
    *("OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND"),
    *("ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION"),
    *("ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS"),
    "UNAUTHENTICATED",
)
_GRPC = {name: code for code, name in enumerate(_GRPC_NAMES)}
_GRPC_SPELLINGS = {"CANCELED": _GRPC["CANCELLED"]} | {
    spelling: code
    for name, code in _GRPC.items()
    for spelling in (name.replace("_", ""), str(code))
}
_GRPC_FAILURES = [
    _GRPC[name] for name in ("UNKNOWN", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS")
]
_TIMEOUTS = (TIMEOUT, 504, _GRPC["DEADLINE_EXCEEDED"])
_GIVEN_UP = (460, 499, _GRPC["CANCELLED"])
"""The caller left before the answer. 460 is ALB's code for that, and 499 is nginx's."""
_CODES = np.arange(TIMEOUT + 1)

IS_TIMEOUT = np.isin(_CODES, _TIMEOUTS)
"""By status, as are those below."""
IS_FAILURE = (_CODES >= 500) | IS_TIMEOUT | np.isin(_CODES, [*_GIVEN_UP, *_GRPC_FAILURES])
IS_CANCELLED = np.isin(_CODES, (_GRPC["CANCELLED"], _GRPC["DEADLINE_EXCEEDED"]))
"""On a server's span: it learned that its caller had left."""
IS_SHEDDING = np.isin(_CODES, (429, _GRPC["RESOURCE_EXHAUSTED"]))
IS_BUSY = IS_SHEDDING | np.isin(_CODES, (503, _GRPC["UNAVAILABLE"]))

_TIMEOUT_WORDS = re.compile(r"time[d_ -]{0,2}out|deadline", re.IGNORECASE)
_CANCEL_WORDS = re.compile(r"cancell?(ed|ation)", re.IGNORECASE)
_ENVOY_TIMEOUTS = frozenset(("UT", "SI", "DT", "UMSDR"))
_ENVOY_FAILURES = frozenset(
    ("UH", "UF", "UO", "UR", "UC", "URX", "UPE", "LR", "NC", "OM", "DF", "DO", "UDO")
)
_ENVOY_LOCAL_REPLIES = frozenset(
    ("UH", "UO", "NR", "NC", "RL", "UAEX", "FI", "OM", "DF", "DO", "UDO", "LH")
)
"""With an error, they say that no server was asked, even if one had been picked."""


@lru_cache(maxsize=1024)
def http_status(code: str) -> int:
    """0 is what proxies log for a request that got no answer."""
    number = int(code) if code.isdecimal() and len(code) <= 3 else 200
    return ERROR if number == 0 else number if 400 <= number < ERROR else OK


@lru_cache(maxsize=1024)
def grpc_status(code: str) -> int:
    """From its number, or its name in any case: `NOT_FOUND`, `NotFound`."""
    return _GRPC_SPELLINGS.get(code.upper().replace("_", ""), OK)


def status_of(http: str = "", grpc: str = "", flags: str = "", error: str | None = None) -> int:
    """From all that a record says. `flags` are Envoy's; `error` is the text of an error mark.

    A code outranks the mark, since callers mark every 4xx as an error.
    """
    status = http_status(http) or grpc_status(grpc)
    if len(flags) > 1:
        raised = flags.split(",")
        if not _ENVOY_TIMEOUTS.isdisjoint(raised):
            return TIMEOUT
        if not _ENVOY_FAILURES.isdisjoint(raised) and not IS_FAILURE[status]:
            return ERROR
        if "RL" in raised and status and not IS_SHEDDING[status]:
            return 429  # whichever code the limit is set to answer with
    if error is None:
        return status
    # Zipkin's error tag and OpenTelemetry's `error.type` may hold the code itself.
    status = status or http_status(error) or ERROR
    if IS_FAILURE[status] and _TIMEOUT_WORDS.search(error):
        return TIMEOUT
    return _GRPC["CANCELLED"] if status == ERROR and _CANCEL_WORDS.search(error) else status


def is_local_reply(flags: str) -> bool:
    return len(flags) > 1 and not _ENVOY_LOCAL_REPLIES.isdisjoint(flags.split(","))


def status_name(status: int) -> str:
    if 0 < status < len(_GRPC_NAMES):
        return _GRPC_NAMES[status]
    return {OK: "ok", ERROR: "error", TIMEOUT: "timeout"}.get(status, str(status))

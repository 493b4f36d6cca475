"""One request as any proxy logs it, and what it stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cloudrudder.traces.builder import BadRecord
from cloudrudder.traces.formats.addresses import split_port
from cloudrudder.traces.spans import Role
from cloudrudder.traces.statuses import IS_FAILURE, IS_SHEDDING, is_local_reply, status_of

ANSWERED_BY_PROXY = "the proxy answered by itself"
_SHADOW = "-shadow"


class LoggedRequest(NamedTuple):
    """What a line says. Times are nanoseconds since 1970, and text that is not logged is empty."""

    start: int
    end: int
    server: str | None
    """`ADDRESS:PORT`, a URL or a name. None if the proxy answered by itself, and empty if the log
    does not name its servers."""
    group: str = ""
    """The proxy's name for the servers: an upstream, a backend, a cluster or a target group."""
    method: str = ""
    target: str = ""
    """A path or a URL, with any query."""
    code: str = ""
    """The HTTP status."""
    grpc_code: str = ""
    flags: str = ""
    """Envoy's response flags."""
    failure: int | None = None
    """`ERROR` or `TIMEOUT`, where the line tells of one that its codes do not."""
    answer: int | None = None
    """When the server had answered. What follows is latency, but no load."""
    queued: int = 0
    """For how long it first waited in the proxy for a connection to a server."""
    request_id: str = ""
    authority: str = ""
    client: str = ""
    """The address that connected to the proxy, with or without its port."""
    listener: str = ""
    """Where the proxy took it: a frontend, an entry point or a port."""
    content_type: str = ""
    """Of the response."""
    is_stream: bool = False
    """An upgrade, where more than the status or the method tells that."""
    is_mirror: bool = False
    """Where more than the authority tells that."""
    server_is_name: bool = False
    """As in HAProxy, where it means nothing outside its group."""
    service: str = ""
    """If that is not the group."""
    attributes: Mapping[str, Any] | None = None
    """All that may name the server's pool."""


def role_and_status(request: LoggedRequest) -> tuple[Role, int]:
    """Raises `BadRecord` for a line that is neither a server's work nor a failure."""
    is_upgrade = request.is_stream or request.code == "101" or request.method == "CONNECT"
    if is_upgrade or request.content_type.startswith("text/event-stream"):
        raise BadRecord("a WebSocket, a tunnel or a stream, not a request")
    status = request.failure or status_of(request.code, request.grpc_code, request.flags)
    if request.server is None or (status and is_local_reply(request.flags)):
        if not (IS_FAILURE[status] or IS_SHEDDING[status]):
            raise BadRecord(ANSWERED_BY_PROXY)
        return Role.OWN_ANSWER, status
    if request.is_mirror or (_SHADOW in request.authority and _is_shadow(request)):
        return Role.MIRROR, status
    return Role.REQUEST, status


def _is_shadow(request: LoggedRequest) -> bool:
    """Envoy adds to the host of a copy: before the port, or in older releases after it."""
    host = split_port(request.authority)[0]
    return host.endswith(_SHADOW) and host not in (request.service or request.group)

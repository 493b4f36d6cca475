"""The HTTP server of the frontend and of a backend, and its spans."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager

from aiohttp import web
from opentelemetry.propagate import extract
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer

from .lifetime import Settings
from .tracing import tracer_provider

_BACKLOG = 1024
_LAST_REQUESTS_SECONDS = 0.2


@asynccontextmanager
async def serving(
    port: int, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
) -> AsyncIterator[None]:
    runner = web.ServerRunner(
        web.Server(handle, access_log=None), shutdown_timeout=_LAST_REQUESTS_SECONDS
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, backlog=_BACKLOG, reuse_address=True).start()
        yield
    finally:
        await runner.cleanup()


def server_span(
    tracer: Tracer, name: str, request: web.BaseRequest, port: int
) -> AbstractContextManager[Span]:
    attributes: dict[str, str | int] = {"server.address": "127.0.0.1", "server.port": port}
    return tracer.start_as_current_span(name, extract(request.headers), SpanKind.SERVER, attributes)


@contextmanager
def tracing(settings: Settings) -> Iterator[Tracer]:
    provider = tracer_provider(settings)
    try:
        yield provider.get_tracer("cloudrudder.testbed")
    finally:
        provider.shutdown()


def note_status(span: Span, status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        span.set_status(StatusCode.ERROR)

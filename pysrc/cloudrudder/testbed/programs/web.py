"""`web`: work, a call to `api` with a timeout and retries, and more work."""

import random

import tenacity
import urllib3
from flask import Flask
from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
from opentelemetry.sdk.trace import TracerProvider

from .cores import erlang
from .lifetime import Settings
from .workers import Server, compute


def add_routes(
    application: Flask, settings: Settings, generator: random.Random, provider: TracerProvider
) -> None:
    URLLib3Instrumentor().instrument(tracer_provider=provider)
    # urllib3's own retries would all lie in one span.
    proxy = urllib3.HTTPConnectionPool(
        "127.0.0.1", settings["proxy_port"], timeout=settings["timeout"], retries=False
    )

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(urllib3.exceptions.ReadTimeoutError),
        stop=tenacity.stop_after_attempt(settings["attempts"]),
        wait=tenacity.wait_fixed(settings["pause"]),
    )
    def fetch_item() -> urllib3.BaseHTTPResponse:
        return proxy.request("GET", "/item")

    @application.get("/")
    def page() -> tuple[str, int]:
        before, after = (erlang(generator, mean, settings["phases"]) for mean in settings["work"])
        compute(before)
        try:
            answer = fetch_item()
        except tenacity.RetryError:
            return "", 504
        except urllib3.exceptions.HTTPError:
            return "", 502
        if answer.status != 200:
            return "", 502
        compute(after)
        return answer.json()["name"], 200


if __name__ == "__main__":
    Server(add_routes).run()

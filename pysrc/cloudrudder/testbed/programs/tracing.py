"""The OpenTelemetry SDK, set up as a service would set it up."""

import os

from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import AlwaysRecordSampler, ParentBasedTraceIdRatio

from .lifetime import Settings

_FLUSH_MILLISECONDS = 200
_POST_SECONDS = 1


def tracer_provider(settings: Settings) -> TracerProvider:
    """Its `shutdown` writes the last spans. Workers can share a file: a batch is one write."""
    names = {"service.name": settings["service"], "service.instance.id": settings["name"]}
    resource = Resource(names | {"process.pid": os.getpid()})
    # This sampler leaves no mark in the spans, like most in production.
    sampler, is_counted = ParentBasedTraceIdRatio(settings["sample_rate"]), settings["is_counted"]
    provider = TracerProvider(
        AlwaysRecordSampler(sampler) if is_counted else sampler, resource, shutdown_on_exit=False
    )
    if is_counted:
        from .request_metrics import RequestMetrics

        provider.add_span_processor(RequestMetrics(settings))
    exporters: list[SpanExporter] = [FileSpanExporter(settings["span_file"])]
    if settings["otlp"]:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        exporters.append(OTLPSpanExporter(settings["otlp"], timeout=_POST_SECONDS))
    if settings["zipkin"]:
        from opentelemetry.exporter.zipkin.json import ZipkinExporter

        exporters.append(ZipkinExporter(endpoint=settings["zipkin"], timeout=_POST_SECONDS))
    # Each has a queue and a thread of its own, so an endpoint that is down does not delay the file.
    for exporter in exporters:
        provider.add_span_processor(
            BatchSpanProcessor(exporter, schedule_delay_millis=_FLUSH_MILLISECONDS)
        )
    return provider

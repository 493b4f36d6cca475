"""Spans that Jaeger took in Zipkin's format, as each of its APIs gives them back."""

import pytest

from tests.traces.described import Described, frame_of

pytestmark = pytest.mark.parametrize("form", ["jaeger", "otlp", "protobuf"])
FROM_ZIPKIN = {"internal.span.format": "zipkin"}


def replicas(saved, form, tags, resource=None):
    spans = [Described(number, resource or {}, own) for number, own in enumerate(tags, 1)]
    return list(frame_of(saved, spans, form).replica)


@pytest.mark.parametrize("key", ["service.instance.id", "k8s.pod.name"])
def test_a_span_from_zipkin_names_its_replica_in_its_own_tags(saved, form, key):
    tags = [FROM_ZIPKIN | {key: name} for name in ("a", "b", "a")]
    assert replicas(saved, form, tags) == ["a", "b", "a"]


def test_the_process_outranks_those_tags(saved, form):
    tags = [FROM_ZIPKIN | {"k8s.pod.name": "other"}]
    assert replicas(saved, form, tags, {"k8s.pod.name": "own"}) == ["own"]


def test_other_spans_and_bare_keys_name_no_replica(saved, form):
    tags = [
        {"k8s.pod.name": "a"},
        {"k8s.pod.name": "b", "internal.span.format": "proto"},
        FROM_ZIPKIN | {"ip": "192.0.2.1"},
    ]
    assert replicas(saved, form, tags) == ["api"] * 3


def test_the_moved_text_of_an_error_tells_a_timeout(saved, form):
    tags = [
        {"error": "true", "error.message": "Read timed out."},
        {"error": "true", "error.message": "out of stock"},
        {"error.message": "Read timed out."},
    ]
    spans = [Described(number, tags=FROM_ZIPKIN | own) for number, own in enumerate(tags, 1)]
    assert list(frame_of(saved, spans, form).status) == ["timeout", "error", "ok"]

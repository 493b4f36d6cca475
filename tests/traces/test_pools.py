import json

import pytest

import cloudrudder as cr
from tests.recording import (
    CLIENT,
    istio_line,
    jaeger_document,
    otlp_document,
    two_tier,
    write_lines,
)

SPANS = two_tier(60)
VERSIONS = {"10.0.0.2": "v1", "10.0.0.3": "v2"}


def otlp(key):
    document = otlp_document(SPANS)
    for batch in document["resourceSpans"]:
        attributes = batch["resource"]["attributes"]
        if version := VERSIONS.get(attributes[1]["value"]["stringValue"]):
            attributes.append({"key": key, "value": {"stringValue": version}})
    return [document]


def jaeger(key):
    document = jaeger_document(SPANS)
    for process in (p for trace in document["data"] for p in trace["processes"].values()):
        process["tags"].append({"key": key, "value": VERSIONS.get(process["tags"][0]["value"])})
    return [document]


def istio(_):
    def line(span):
        text = json.dumps(istio_line(span))
        return json.loads(
            text.replace("||", f"|{VERSIONS[span.peer_host]}|") if span.kind == CLIENT else text
        )

    return map(line, SPANS)


@pytest.mark.parametrize(
    ("write", "key", "attribute"),
    [
        (otlp, "service.version", "version"),
        (otlp, "cloud.availability_zone", "zone"),
        (otlp, "my.rack", "my.rack"),
        (jaeger, "k8s.cluster.name", "cluster"),
        (istio, "subset", "version"),
    ],
)
def test_pods_are_pooled_by_an_attribute(tmp_path, write, key, attribute):
    services = cr.inspect(
        cr.read_traces(write_lines(tmp_path / "f", write(key)), pool_by=attribute)
    ).services
    pools = {
        name: {pool: list(pods) for pool, pods in s.pools.items()}
        for name, s in services.items()
        if s.pools
    }
    assert pools == {"backend": {"v1": ["10.0.0.2"], "v2": ["10.0.0.3"]}}


def test_an_attribute_that_nothing_has_is_refused_with_those_there_are(tmp_path):
    with pytest.raises(cr.InputError, match="no attribute named 'rack'.*my.rack"):
        cr.read_traces(write_lines(tmp_path / "f", otlp("my.rack")), pool_by="rack")

"""One recording, written in every format and variant, reads the same."""

import base64
import gzip
import json
import re

import numpy as np
import pytest

import cloudrudder as cr
from tests.recording import (
    SERVER,
    istio_line,
    jaeger_document,
    otlp_document,
    two_tier,
    write_istio,
    write_lines,
)

SPANS = two_tier(requests=60)


def content(files, **options):
    """Each span's service, replica, kind and milliseconds, with those of its parent."""
    frame = cr.read_traces(files, **options).to_frame()
    own = list(
        zip(frame.service, frame.replica, frame.kind, frame.duration.mul(1e3).round(), strict=True)
    )
    return sorted(
        (row, own[parent] if parent >= 0 else ())
        for row, parent in zip(own, frame.parent, strict=True)
    )


def expected(spans=SPANS):
    own = {
        s.id: (
            s.service,
            s.host,
            "server" if s.kind == SERVER else "client",
            round((s.end - s.start) * 1e3),
        )
        for s in spans
    }
    return sorted((own[s.id], own.get(s.parent, ())) for s in spans)


def each_otlp_span(change):
    document = otlp_document(SPANS)
    for batch in document["resourceSpans"]:
        for span in batch["scopeSpans"][0]["spans"]:
            change(span)
    return document


def with_ids(encode):
    keys = ("traceId", "spanId", "parentSpanId")
    return each_otlp_span(lambda span: span.update({key: encode(span[key]) for key in keys}))


def with_times(encode):
    keys = ("startTimeUnixNano", "endTimeUnixNano")
    return each_otlp_span(lambda span: span.update({key: encode(int(span[key])) for key in keys}))


def renamed(pattern, replacement):
    return json.loads(re.sub(pattern, replacement, json.dumps(otlp_document(SPANS))))


def legacy_jaeger():
    document = jaeger_document(SPANS)
    for trace in document["data"]:
        for span in trace["spans"]:
            span["parentSpanID"] = "".join(r["spanID"] for r in span.pop("references")) or "0"
            span["traceID"] = span["traceID"].zfill(32 if span["startTime"] % 2 else 16)
    return document


DOCUMENTS = {
    "otlp": lambda: [otlp_document(SPANS)],
    "otlp over many lines": lambda: [otlp_document([span]) for span in SPANS],
    "otlp among metrics": lambda: [{"resourceMetrics": []}, otlp_document(SPANS)],
    "upper-case hex": lambda: [with_ids(str.upper)],
    "base64": lambda: [with_ids(lambda text: base64.b64encode(bytes.fromhex(text)).decode())],
    "base64 of hex": lambda: [with_ids(lambda text: base64.b64encode(text.encode()).decode())],
    "byte arrays": lambda: [with_ids(lambda text: list(bytes.fromhex(text)))],
    "numbers": lambda: [with_times(int)],
    "low and high": lambda: [
        with_times(lambda t: {"low": (t + 2**31) % 2**32 - 2**31, "high": t >> 32})
    ],
    "kind names": lambda: [
        each_otlp_span(
            lambda s: s.update(kind=f"SPAN_KIND_{'SERVER' if s['kind'] == 2 else 'CLIENT'}")
        )
    ],
    "snake case": lambda: [
        renamed(r'(?<=[a-z])([A-Z])(?=\w*":)', lambda match: "_" + match[1].lower())
    ],
    "library spans": lambda: [renamed("scopeSpans", "instrumentationLibrarySpans")],
    "tempo": lambda: [renamed("resourceSpans", "batches")],
    "tempo v2": lambda: [{"trace": otlp_document(SPANS)}],
    "jaeger v3": lambda: [{"result": otlp_document(SPANS)}],
    "jaeger": lambda: [jaeger_document(SPANS)],
    "lone jaeger traces": lambda: jaeger_document(SPANS)["data"],
    "legacy jaeger": lambda: [legacy_jaeger()],
}


@pytest.mark.parametrize("variant", DOCUMENTS)
def test_every_trace_variant_reads_the_same(tmp_path, variant):
    assert content(write_lines(tmp_path / "file", DOCUMENTS[variant]())) == expected()


LINES = "".join(json.dumps(otlp_document([span])) + "\n" for span in SPANS)
PRETTY = json.dumps(otlp_document(SPANS), indent=2)
SAVED = {
    "gzip": gzip.compress(LINES.encode()),
    "two gzip members": gzip.compress(LINES[:999].encode()) + gzip.compress(LINES[999:].encode()),
    "bom and crlf": ("\ufeff" + PRETTY.replace("\n", "\r\n")).encode(),
    "utf-16": PRETTY.encode("utf-16"),
    "prefixes": "".join(
        f"2026-01-01T00:00:00Z stdout F {line}\n" for line in LINES.splitlines()
    ).encode(),
    "blank lines": ("\n\n" + LINES.replace("\n", "\n\n")).encode(),
    "an array": json.dumps([json.loads(line) for line in LINES.splitlines()], indent=1).encode(),
    "documents in a row": "".join(
        json.dumps(json.loads(x), indent=1) for x in LINES.splitlines()
    ).encode(),
    "cut-off last line": (LINES + LINES[:70]).encode(),
    "cut-off first line": (LINES[:70] + "\n" + LINES).encode(),
    "sent twice": (LINES * 2).encode(),
}


@pytest.mark.parametrize("variant", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, variant):
    (tmp_path / "file").write_bytes(SAVED[variant])
    assert content(tmp_path / "file") == expected()


def test_istio_logs_are_joined_into_the_same_traces(tmp_path):
    assert content(write_istio(tmp_path / "logs", SPANS)) == expected()


def test_istio_logs_join_when_they_are_in_one_file(tmp_path):
    assert content(write_lines(tmp_path / "frontend.log", map(istio_line, SPANS))) == expected()


def test_istio_numbers_may_be_text_and_keys_may_be_renamed(tmp_path):
    lines = [{key.upper(): str(value) for key, value in istio_line(span).items()} for span in SPANS]
    field = {key: key.upper() for key in istio_line(SPANS[0])}
    assert content(write_lines(tmp_path / "frontend.log", lines), field=field) == expected()


def test_calls_through_a_gateway_are_joined_by_duration(tmp_path):
    for log in write_istio(tmp_path / "logs", SPANS).glob("frontend*"):
        log.write_text(
            log.read_text().replace('"upstream_host": "10.0.0.3', '"upstream_host": "10.9.9.9')
        )
    assert content(tmp_path / "logs") == expected()


def test_the_callers_log_alone_shows_the_backends(tmp_path):
    (log,) = write_istio(tmp_path / "logs", SPANS).glob("frontend*")
    summary = cr.inspect(cr.read_traces(log))
    assert summary.services["backend"].replicas == ["10.0.0.2", "10.0.0.3"]
    assert (summary.spans, list(summary.entries)) == (120, ["frontend:GET /"])


@pytest.mark.parametrize("per_second", [1, 1e3, 1e6, 1e9])
def test_a_plain_envoy_log_has_one_replica_per_upstream(tmp_path, per_second):
    lines = [
        {
            "ts": (1.7e9 + i) * per_second,
            "duration": 5,
            "upstream_host": f"127.0.0.1:800{i % 2}",
            "path": f"/users/{i}",
        }
        for i in range(11)
    ]
    summary = cr.inspect(
        cr.read_traces(write_lines(tmp_path / "api.log.1", lines), field={"start": "ts"})
    )
    assert summary.services["api"].replicas == ["127.0.0.1:8000", "127.0.0.1:8001"]
    assert list(summary.entries) == ["api:/users/{id}"]
    assert summary.seconds == pytest.approx(10.005)


def test_times_keep_their_nanoseconds(tmp_path):
    document = otlp_document(SPANS[:1])
    span = document["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    span.update(startTimeUnixNano="1700000000000000001", endTimeUnixNano="1700000000000000004")
    assert cr.read_traces(write_lines(tmp_path / "f", [document])).to_frame().duration[0] == 3e-9


def test_a_server_span_that_shares_its_clients_id_is_its_child(tmp_path):
    shared = {span.id: span.parent for span in SPANS if span.kind == SERVER and span.parent}
    by_id = {span.id: span for span in SPANS}
    spans = [
        type(s)(**vars(s) | {"id": s.parent, "parent": by_id[s.parent].parent})
        if s.id in shared
        else s
        for s in SPANS
    ]
    assert content(write_lines(tmp_path / "f", [jaeger_document(spans)])) == expected()


def test_folders_globs_and_mixed_formats_make_one_table(tmp_path):
    (tmp_path / "deep").mkdir()
    write_lines(tmp_path / "a.json", [otlp_document(SPANS[::2])])
    write_lines(tmp_path / "deep" / "b.json", [jaeger_document(SPANS[1::2])])
    (tmp_path / "README.md").write_text("notes")
    assert content(tmp_path) == content(f"{tmp_path}/**/*.json") == expected()
    assert "README.md" in cr.inspect(cr.read_traces(tmp_path)).warnings[0]


def test_every_format_gives_the_same_model(tmp_path, two_tier_spans, fitted):
    jaeger = write_lines(tmp_path / "jaeger.json", [jaeger_document(two_tier_spans)])
    for source, tolerance in (
        (jaeger, 1e-3),
        (write_istio(tmp_path / "logs", two_tier_spans), 0.02),
    ):
        latency = cr.fit(cr.read_traces(source)).predict(weights={"10.0.0.2": 0.5}).latency
        reference = fitted.predict(weights={"10.0.0.2": 0.5}).latency
        np.testing.assert_allclose(
            list(vars(latency).values()), list(vars(reference).values()), tolerance
        )

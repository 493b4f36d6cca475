"""Tempo and Jaeger's newest API, which cannot be installed, as their source code behaves.

Written from grafana/tempo ad33aa8faf and jaegertracing/jaeger 8498073ff.
"""

import base64
import json
import random
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tests.loopback import Reply

SECOND = 10**9
END = 1_767_268_800
"""2026-01-01T12:00:00Z."""
CALL, LENGTH = SECOND // 200, SECOND // 50
"""When a trace's `web` calls `api`, and how long it takes in all."""


class Trace(NamedTuple):
    id: int
    start: int
    namespace: str = "shop"
    entry: str = "web"

    @property
    def spans(self):
        """The service, the id, the parent's, the start and the end."""
        return [
            (self.entry, 1, 0, self.start, self.start + LENGTH),
            ("api", 2, 1, self.start + CALL, self.start + 2 * CALL),
        ]


def random_traces(count, seconds, seed=0):
    """In the last seconds before `END`, at different microseconds. Some ids have leading zeros."""
    rng = random.Random(seed)
    before = rng.sample(range(1, seconds * 10**6), count)
    return [Trace(rng.getrandbits(rng.choice([60, 128])), END * SECOND - 1000 * t) for t in before]


def batches(trace, spell):
    def resource(service):
        pairs = {"service.name": service, "k8s.namespace.name": trace.namespace}
        return [{"key": k, "value": {"stringValue": text}} for k, text in pairs.items() if text]

    def span(own, parent, start, end):
        return {
            "traceId": spell(trace.id.to_bytes(16)),
            "spanId": spell(own.to_bytes(8)),
            "parentSpanId": spell(parent.to_bytes(8)) if parent else "",
            "name": "GET /",
            "kind": "SPAN_KIND_SERVER",
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(end),
        }

    return [
        {"resource": {"attributes": resource(service)}, "scopeSpans": [{"spans": [span(*rest)]}]}
        for service, *rest in trace.spans
    ]


@dataclass
class NewJaeger:
    """It has no older API. Its storage gives the newest first, and at most `cap` of them."""

    traces: list
    cap: int = 10_000

    def __call__(self, request):
        if request.path == "/api/v3/services":
            return Reply({"services": sorted({s[0] for one in self.traces for s in one.spans})})
        if request.path != "/api/v3/traces":
            return Reply(b"404 page not found", 404)
        fields = request.fields
        first, last = (
            round(datetime.fromisoformat(fields[f"query.startTime{end}"]).timestamp() * 1e6) * 1000
            for end in ("Min", "Max")
        )
        service = fields["query.serviceName"]
        found = [
            one
            for one in self.traces
            if any(name == service and first <= start <= last for name, _, _, start, _ in one.spans)
        ]
        found.sort(key=lambda one: -one.start)
        if not (found := found[: min(int(fields.get("query.searchDepth", 100)), self.cap)]):
            return Reply({"error": {"httpCode": 404, "message": "No traces found"}}, 404)
        spans = [batch for one in found for batch in batches(one, bytes.hex)]
        return Reply({"result": {"resourceSpans": spans}})


@dataclass
class Tempo:
    """A search stops at the first matches that it happens to find, among traces that overlap."""

    traces: list
    max_limit: int = 262_144
    """A search that asks for more is refused."""
    cap: int = 262_144
    """A search that asks for more gets only so many."""
    counts_jobs: bool = True
    has_v2: bool = True
    partial: set = field(default_factory=set)
    expired: set = field(default_factory=set)

    def __post_init__(self):
        self._by_id, self._rng = {one.id: one for one in self.traces}, random.Random(0)

    def __call__(self, request):
        if request.path == "/api/search":
            return self._search(request.fields)
        match = re.fullmatch(r"/api(/v2)?/traces/([0-9a-f]+)", request.path)
        if not match or (match[1] and not self.has_v2):
            return Reply(b"404 page not found", 404)
        trace = self._by_id[int(match[2], 16)]
        spans = batches(trace, lambda raw: base64.b64encode(raw).decode())
        if trace.id in self.expired:
            return Reply({"trace": {}, "metrics": {}}) if match[1] else Reply(b"", 404)
        if not match[1]:
            return Reply({"batches": spans})
        if trace.id in self.partial:
            return Reply({"trace": {"resourceSpans": spans[:1]}, "status": "PARTIAL"})
        return Reply({"trace": {"resourceSpans": spans}, "metrics": {}})

    def _search(self, fields):
        start, end, limit = (int(fields[name]) for name in ("start", "end", "limit"))
        condition = r'resource\.service\.name = ("(?:[^"\\]|\\.)*")'
        if not re.fullmatch(rf"\{{ *({condition}( \|\| {condition})*)? *\}}", fields["q"]):
            return Reply(b"invalid TraceQL query", 400)
        if end <= start:
            return Reply(b"http parameter start must be before end", 400)
        if limit > self.max_limit:
            return Reply(f"limit {limit} exceeds max limit {self.max_limit}".encode(), 400)
        names = set(map(json.loads, re.findall(condition, fields["q"])))
        found = [
            one
            for one in self.traces
            if start * SECOND - LENGTH <= one.start <= end * SECOND
            and (not names or names & {one.entry, "api"})
        ]
        given = self._rng.sample(found, min(len(found), limit, self.cap))
        jobs = {"totalJobs": 3, "completedJobs": 3 if len(given) == len(found) else 1}
        summaries = [{"traceID": f"{t.id:x}", "startTimeUnixNano": str(t.start)} for t in given]
        reply = {"metrics": jobs if self.counts_jobs else {}}
        return Reply(reply | {"traces": summaries} if given else reply)

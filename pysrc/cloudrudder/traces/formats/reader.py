"""What a reader of one format provides."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from cloudrudder.traces.builder import BadRecord, Label, Span, SpanBuilder
from cloudrudder.traces.formats import attributes
from cloudrudder.traces.formats.attributes import Attributes
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.json_records import Record
from cloudrudder.traces.pools import PoolFinder
from cloudrudder.traces.spans import Kind, Role

MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
"""What picking apart JSON of the wrong shape raises."""
_MOST_REMEMBERED = 10_000
_FORMAT_KEY = "internal.span.format"
"""Jaeger notes there how a span came to it."""
_MESSAGE_KEY = "error.message"
"""Jaeger moves the text of Zipkin's `error` there."""
_RESOURCE_TAGS = frozenset(
    key for key in attributes.RESOURCE_KEYS - attributes.SPAN_KEYS if "." in key
)
"""Zipkin's format has no resource, so a span that Jaeger took in it has these among its own tags.
A bare name such as `ip` may be anyone's."""
_is_telling = re.compile(attributes.TELLING_URL.pattern.decode()).search


class Reader:
    """One instance reads all files of its format, so that it can join records across them.

    A format in JSON has `recognises` and `read`. One in lines of text has `read_line`.
    """

    name: ClassVar[str]

    def __init__(self, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder) -> None:
        self.table, self.fields, self.pools = table, fields, pools
        self._served: set[tuple[str, str]] = set()
        named = {*fields.values(), *pools.keys}
        self.wanted = attributes.SPAN_KEYS | _RESOURCE_TAGS | {_FORMAT_KEY, _MESSAGE_KEY} | named
        """The attributes of a span that are read."""
        self.urls = attributes.URL_KEYS - named
        """Those of them that count only if they match `TELLING_URL`."""
        self._wanted_of_resource = attributes.RESOURCE_KEYS | named
        self._recent_labels: dict[tuple[Any, ...], Label] = {}
        self.start()

    def start(self) -> None:
        """Set up what it keeps between records."""

    def recognises(self, record: Record) -> bool:
        return False

    def read(self, record: Record, file: InputFile, line: int) -> int:
        """Take what is good in the record and count what is not. Returns how many were good."""
        raise NotImplementedError

    def read_line(self, text: str, file: InputFile, line: int) -> int | None:
        """As `read`, or None if the line is of another format. It may have any prefix."""
        return None

    def finish(self) -> None:
        """Add what had to wait for the last file."""

    def take_each(
        self, items: Iterable[Any], take: Callable[[Any], None], file: InputFile, line: int
    ) -> int:
        """Skip and count the items that `take` cannot use. Returns how many it could."""
        taken = 0
        for item in items:
            try:
                take(item)
                taken += 1
            except BadRecord as reason:
                self.table.skip(reason, file.at(line))
            except MALFORMED:
                self.table.skip("a field is missing or has the wrong type", file.at(line))
        return taken

    def add_each(
        self, items: Iterable[Any], convert: Callable[[Any], Span], file: InputFile, line: int
    ) -> int:
        add, name = self.table.add, file.name
        return self.take_each(items, lambda item: add(convert(item), name), file, line)

    def label(
        self,
        resource: Attributes,
        tags: Attributes,
        name: object,
        kind: int,
        *,
        error: str | None = None,
        trace_state: object = None,
        replica: str = "",
    ) -> Label:
        """For a span with OpenTelemetry's attributes. It notes the replica's pool and address.

        `replica` outranks the attributes. A replica that nothing names is named as its service.
        """
        said = name, kind, error, trace_state, replica
        if self.pools.is_searching:
            return self.new_label(resource, tags, *said)
        wanted, urls = self.wanted, self.urls
        key = (
            *[pair for pair in resource.items() if pair[0] in self._wanted_of_resource],
            said,
            *[
                pair
                for pair in tags.items()
                if pair[0] in wanted and (pair[0] not in urls or _is_telling(str(pair[1])))
            ],
        )
        try:
            label = self._recent_labels.get(key)
        except TypeError:  # a list among the values
            return self.new_label(resource, tags, *said)
        if label is None:
            if len(self._recent_labels) > _MOST_REMEMBERED:
                self._recent_labels.clear()
            label = self._recent_labels[key] = self.new_label(resource, tags, *said)
        return label

    def new_label(
        self,
        resource: Attributes,
        tags: Attributes,
        name: object,
        kind: int,
        error: str | None,
        trace_state: object,
        replica: str = "",
    ) -> Label:
        """As `label`, for a caller that remembers its labels by itself."""
        if tags.get(_FORMAT_KEY) == "zipkin":
            resource = {key: tags[key] for key in _RESOURCE_TAGS if key in tags} | dict(resource)
            if tags.get(_MESSAGE_KEY) and (error is not None or tags.get("error")):
                error = error or str(tags[_MESSAGE_KEY])
        service, process = attributes.process_of(resource)
        if "service" in self.fields:
            service = attributes.chosen("service", resource, tags, self.fields)
        if "replica" in self.fields and not replica:
            replica = attributes.chosen("replica", resource, tags, self.fields)
        worker = process.worker
        if replica and replica != process.instance:
            worker = worker or process.instance
        replica = replica or self.table.replicas.name(service, process)
        key = service, replica or attributes.istio_pod(tags) or service
        operation = attributes.operation_name(name, tags, self.fields)
        role = attributes.role(tags, operation, kind, service)
        if role == Role.OWN_ANSWER:
            key = service, ""
        if self.pools.keys:
            self.pools.note(*key, {**tags, **resource})
        is_server = kind == Kind.SERVER
        if key not in self._served:
            # A copy's authority is not the one that callers use.
            self._note_place(key, resource, tags if is_server and role != Role.MIRROR else None)
        return Label(
            kind,
            *key,
            operation,
            "" if is_server else attributes.peer_name(tags),
            attributes.status(tags, error),
            attributes.keep_probability(resource, tags, trace_state),
            role,
            worker,
        )

    def _note_place(
        self, key: tuple[str, str], resource: Attributes, server_span: Attributes | None
    ) -> None:
        if server_span is not None:
            self._served.add(key)
        if server_span is not None or key not in self.table.whereabouts:
            self.table.whereabouts[key] = attributes.whereabouts(resource, server_span or {})

    def note_links(self, trace: int, root: int, links: Iterable[tuple[int, int]]) -> None:
        """Each is the id of a trace and of a span. A damaged link does not spoil its span."""
        with suppress(BadRecord, *MALFORMED):
            for to_trace, to_span in links:
                self.table.link(trace, root, to_trace, to_span)

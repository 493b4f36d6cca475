"""What a reader of one format provides."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from cloudrudder.traces.builder import BadRecord, Span, SpanBuilder
from cloudrudder.traces.files import InputFile
from cloudrudder.traces.json_records import Record
from cloudrudder.traces.pool_attributes import PoolFinder

MALFORMED = (AttributeError, LookupError, OverflowError, TypeError, ValueError)
"""What picking apart JSON of the wrong shape raises."""


class Reader:
    """One instance reads all files of its format, so that it can join records across them."""

    name: ClassVar[str]

    def __init__(self, table: SpanBuilder, fields: Mapping[str, str], pools: PoolFinder) -> None:
        self.table = table
        self.fields = fields
        self.pools = pools

    def recognises(self, record: Record) -> bool:
        raise NotImplementedError

    def read(self, record: Record, file: InputFile, line: int) -> int:
        """Take what is good in the record and count what is not. Returns how many were good."""
        raise NotImplementedError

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
                self.table.skip(str(reason), file.at(line))
            except MALFORMED:
                self.table.skip("a field is missing or has the wrong type", file.at(line))
        return taken

    def add_each(
        self, items: Iterable[Any], convert: Callable[[Any], Span], file: InputFile, line: int
    ) -> int:
        add, name = self.table.add, file.name
        return self.take_each(items, lambda item: add(convert(item), name), file, line)

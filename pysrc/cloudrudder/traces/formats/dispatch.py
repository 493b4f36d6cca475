"""The table of readers. A file's content tells what it is, and each record goes to its reader."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from cloudrudder.errors import InputError, option
from cloudrudder.traces.builder import SpanBuilder
from cloudrudder.traces.formats import table_files
from cloudrudder.traces.formats.access_log import AccessLog, add_logged
from cloudrudder.traces.formats.alb import AlbReader
from cloudrudder.traces.formats.console import ConsoleReader
from cloudrudder.traces.formats.envoy import EnvoyReader
from cloudrudder.traces.formats.fields import explain_unread
from cloudrudder.traces.formats.haproxy import HaproxyReader
from cloudrudder.traces.formats.jaeger import JaegerReader
from cloudrudder.traces.formats.layout_reader import reader_of
from cloudrudder.traces.formats.layouts import LAYOUTS
from cloudrudder.traces.formats.log_format import HaproxyJsonReader, log_format_reader
from cloudrudder.traces.formats.nginx import NginxReader
from cloudrudder.traces.formats.otlp import OtlpReader
from cloudrudder.traces.formats.otlp_columns import QuickOtlp
from cloudrudder.traces.formats.reader import MALFORMED, Reader
from cloudrudder.traces.formats.tables import TableReader
from cloudrudder.traces.formats.zipkin import ZipkinReader
from cloudrudder.traces.input import json_records, replies, unwrapping
from cloudrudder.traces.input.files import InputFile
from cloudrudder.traces.input.frames import Messages, binary_messages
from cloudrudder.traces.input.json_records import NOT_JSON, Record
from cloudrudder.traces.input.limits import MOST_LINES_UNREAD
from cloudrudder.traces.input.streams import Blocks, as_utf8, opened, peek
from cloudrudder.traces.pools import PoolFinder

if TYPE_CHECKING:
    import pandas as pd


READERS: dict[str, type[Reader]] = {
    "otlp": OtlpReader,
    "jaeger": JaegerReader,
    "console": ConsoleReader,
    "zipkin": ZipkinReader,
    **{name: reader_of(layout) for name, layout in LAYOUTS.items()},
    "haproxy-json": HaproxyJsonReader,
    "table": TableReader,
    "envoy": EnvoyReader,
    "istio": EnvoyReader,
    "haproxy": HaproxyReader,
    "alb": AlbReader,
    "nginx": NginxReader,
}
"""By the name that `--format` takes. A record goes to the first that takes it, and nginx's lines
have the loosest shape."""
FORMATS = tuple(READERS)

_UNKNOWN_LINE = "in no known format, or cut off"
_UNMATCHED_LINE = "not in the given log format, or cut off"
_ARCHIVES = ((0, b"PK\x03\x04"), (257, b"ustar"))
_PARQUET_MAGIC = b"PAR1"
_MOST_WRAPPERS = 6


class NothingReadError(InputError):
    """An unknown file, which a folder may hold beside good ones."""


class EmptyFileError(NothingReadError):
    """As a log is, just after it was rotated."""


class ReplyError(NothingReadError):
    """What was saved in place of the data that a query asked for."""

    def __init__(self, file: InputFile, reply: str) -> None:
        self.finding = f"{file.name}: this is {reply}, and no recording."
        super().__init__(
            f"{self.finding} Check the query, its address and your login, and save it again."
        )


class Dispatcher:
    def __init__(
        self,
        table: SpanBuilder,
        fields: Mapping[str, str],
        pools: PoolFinder,
        format: str | None = None,
        log_format: str | None = None,
    ) -> None:
        self._table, self._fields, self._pools, self._format = table, fields, pools, format
        names = [name for name in READERS if format in (None, name, name.removesuffix("-json"))]
        kinds = dict.fromkeys(READERS[name] for name in names)
        self._readers = [kind(table, fields, pools) for kind in kinds]
        self._line_readers = [
            one for one in self._readers if type(one).read_line is not Reader.read_line
        ]
        self._own = None
        if log_format is not None:
            # No other reader may guess at a line that does not match.
            self._own = log_format_reader(log_format, table, fields, pools)
            self._readers, self._line_readers = [self._own, *self._readers], [self._own]
        self._otlp = next((one for one in self._readers if isinstance(one, OtlpReader)), None)
        self._tables = next((one for one in self._readers if isinstance(one, TableReader)), None)
        self._quick = self._otlp and QuickOtlp(self._otlp)
        self._begin()

    def _begin(self) -> None:
        self._good, self._is_known, self._skipped_before = 0, False, dict(self._table.skipped)
        self._unread: tuple[Record, str] | None = None
        self._unmatched: tuple[str, str] | None = None
        self._last: tuple[set[str], Reader | None] = set(), None
        self._reply: str | None = None
        """What the file is, if it turns out to hold no records."""
        if self._tables:
            self._tables.begin_file()

    def finish(self) -> SpanBuilder | None:
        """Returns the access logs' own table, if traces have filled the other."""
        logs = [one for one in self._readers if isinstance(one, AccessLog)]
        for reader in self._readers:
            if not isinstance(reader, AccessLog):
                reader.finish()
        has_traces = bool(self._table.rows)
        for log in logs:
            log.finish()
        if not has_traces:
            add_logged(logs, self._table)
            self._table.is_access_log = True
            return None
        logged = SpanBuilder()
        logged.may_be_coarse = self._table.may_be_coarse
        add_logged(logs, logged)
        return logged

    def read_file(self, file: InputFile, advance: Callable[[int], None] = lambda _: None) -> None:
        self._begin()
        with opened(file, advance) as blocks:
            self._read_content(blocks, file)
        self._conclude(file)

    def read_frame(self, frame: "pd.DataFrame") -> None:
        self._begin()
        rows = frame.reset_index(drop=not any(frame.index.names))
        self._read_frames([rows], file := InputFile(None, unit="row", title="the data frame"))
        self._conclude(file)

    def _read_content(self, blocks: Blocks, file: InputFile) -> None:
        head, blocks = peek(blocks)
        if any(head.startswith(magic, offset) for offset, magic in _ARCHIVES):
            raise NothingReadError(
                f"{file.name}: this is an archive or a workbook. Unpack it and name the folder, or "
                "save the sheet as CSV."
            )
        if head.startswith(_PARQUET_MAGIC):
            file = replace(file, unit="row")
            self._read_frames(table_files.parquet_frames(blocks, file), file)
        elif messages := binary_messages(head, blocks, framed := replace(file, unit="message")):
            self._read_messages(messages, framed)
        else:
            self._read_text(as_utf8(blocks), file)

    def _read_text(self, blocks: Blocks, file: InputFile) -> None:
        head, blocks = peek(blocks)
        if len(head) < 1 << 16 and not head.strip():
            raise EmptyFileError(f"{file.name}: the file is empty. Check the export that made it.")
        if page := replies.web_page(head):
            raise ReplyError(file, page)
        documents = None
        # Lines of the user's own format may look like broken JSON, or like CSV.
        if not (is_own := self._own and self._own.matches_start(head)):
            documents, blocks = json_records.documents_or_lines(blocks, file)
        if documents:
            for line, data in documents:
                self._read_documents(data, file, line)
        elif not is_own and (header := self._header(head)):
            self._read_frames(table_files.csv_frames(blocks, header, file, self._table), file)
        else:
            self._reply = replies.error_in_text(head)
            for count, (line, data) in enumerate(unwrapping.whole_lines(blocks, file)):
                self._read_line(data, file, line)
                if count > MOST_LINES_UNREAD and not self._good:
                    break

    def _header(self, head: bytes) -> table_files.Header | None:
        header = table_files.find_header(head, self._fields) if self._tables else None
        if header or self._format != "table" or unwrapping.json_in(head.partition(b"\n")[0]):
            return header
        return table_files.find_header(head, self._fields, fewest=0)

    def _read_frames(self, frames: Iterable["pd.DataFrame"], file: InputFile) -> None:
        if self._tables:
            self._took(self._tables.read_frames(frames, file))

    def _took(self, count: int | None) -> bool:
        self._good, self._is_known = self._good + (count or 0), self._is_known or count is not None
        return count is not None

    def _read_messages(self, messages: Messages, file: InputFile) -> None:
        from cloudrudder.traces.formats.otlp_protobuf import read_protobuf

        for number, message in messages:
            if message is None:
                self._took(0)
                self._table.skip("a message that is cut off", file.at(number))
            elif message.startswith(b"{"):
                self._read_line(message, file, number)
            elif not (self._otlp and self._took(read_protobuf(self._otlp, message, file, number))):
                self._table.skip("a message that is damaged, or holds no traces", file.at(number))
            if number > MOST_LINES_UNREAD and not self._good:
                break

    def _read_documents(self, data: bytes, file: InputFile, first: int) -> None:
        if not (self._quick and self._took(self._quick.read(data, file, first))):
            for line, document in json_records.documents_in(data, file, first):
                for record in json_records.records_in(document):
                    self._read_record(record, file, line)

    def _read_line(self, data: bytes, file: InputFile, line: int, depth: int = 0) -> None:
        """`depth` counts the wrappers that were taken off."""
        if self._own and self._took_line(unwrapping.text_of(data), file, line):
            return
        if content := unwrapping.json_in(data):
            if self._quick and self._took(self._quick.read(content, file, line)):
                return
            try:
                document = json_records.decode(content)
            except NOT_JSON:
                pass
            else:
                for record in json_records.records_in(document):
                    self._read_record(record, file, line, depth)
                return
        if not self._took_line(text := unwrapping.text_of(data), file, line):
            replies.check_line(text, file.at(line))
            self._unmatched = self._unmatched or (text, file.at(line))
            self._table.skip(_UNMATCHED_LINE if self._own else _UNKNOWN_LINE, file.at(line))

    def _took_line(self, text: str, file: InputFile, line: int) -> bool:
        return any(self._took(reader.read_line(text, file, line)) for reader in self._line_readers)

    def _read_record(
        self, record: Record | None, file: InputFile, line: int, depth: int = 0
    ) -> None:
        if record is None:
            return self._table.skip(_UNKNOWN_LINE, file.at(line))
        reader = self._reader_of(record)
        try:
            if reader:
                self._took(0)
                if count := reader.read(record, file, line):
                    self._good += count
                    return None
            if not depth and (reply := replies.error_in_record(record, file.at(line))):
                self._reply = self._reply or reply
                self._table.skip(self._reply, file.at(line))
            elif not reader and not self._unwrap(record, file, line, depth + 1):
                self._read_unknown(record, file, line)
        except InputError:
            raise
        except MALFORMED:
            self._table.skip("a batch of the wrong shape", file.at(line))
        return None

    def _reader_of(self, record: Record) -> Reader | None:
        """To ask each reader in turn takes a fifth of a log's time, and its lines are alike."""
        keys, reader = self._last
        if not (reader and record.keys() == keys and reader.recognises(record)):
            reader = next((one for one in self._readers if one.recognises(record)), None)
            if reader:
                self._last = set(record), reader
        return reader

    def _unwrap(self, record: Record, file: InputFile, line: int, depth: int) -> bool:
        """Read what the record wraps, if anything."""
        if depth > _MOST_WRAPPERS:
            return False
        items = unwrapping.items_of_reply(record)
        if items == []:
            self._took(0)
        elif items is None:
            items = unwrapping.wrapped_in(record)
            # Text without quotes is more often the message of a record than a line of a log.
            messages = [one for one in items if isinstance(one, bytes) and b'"' not in one]
            if any(self._took_line(unwrapping.text_of(one), file, line) for one in messages):
                return True
            if not (items := [one for one in items if one not in messages][:1]):
                return False
        for item in items:
            if isinstance(item, dict):
                self._read_record(item, file, line, depth)
            else:
                self._read_line(item, file, line, depth)
        return True

    def _read_unknown(self, record: Record, file: InputFile, line: int) -> None:
        if self._tables and self._format == "table":
            self._took(self._tables.read(record, file, line))
            return
        self._table.skip("not a span or a request", place := file.at(line))
        # An access-log line has more keys than the messages that it may be mixed with.
        if self._unread is None or len(record) > len(self._unread[0]):
            self._unread = record, place

    def _conclude(self, file: InputFile) -> None:
        self._good += self._tables.end_file(file) if self._tables else 0
        if self._good:
            return
        table, before = self._table, self._skipped_before
        own = [reason for reason, one in table.skipped.items() if one != before.get(reason)]
        if self._is_known and own and own != [self._reply]:
            raise InputError(f"{file.name}: {table.why_nothing_is_usable(own)}")
        table.skipped = before
        if self._reply and (own or not self._is_known):
            raise ReplyError(file, self._reply)
        if self._is_known:
            raise EmptyFileError(f"{file.name}: it holds no spans. Check the export that made it.")
        if self._own and (unread := self._unmatched or self._unread):
            raise NothingReadError(self._own.mismatch(*unread))
        may_be_envoys = self._format is None or READERS[self._format] is EnvoyReader
        if (
            may_be_envoys
            and self._unread
            and (error := explain_unread(*self._unread, self._fields))
        ):
            raise error
        if self._format:
            raise NothingReadError(
                f"{file.name}: it is not in the format that {option('format', self._format)} "
                "names. Leave that out, and the format is told from the content."
            )
        names = dict.fromkeys(reader.name for reader in READERS.values())
        raise NothingReadError(
            f"{file.name}: the format is not known. cloudrudder reads {'; '.join(names)}. For a "
            f"log in a layout of your own, give {option('log_format')}."
        )

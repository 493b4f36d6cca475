"""The JSON objects in a file: one document, several in a row, or one per line."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from cloudrudder.errors import InputError

Record = dict[str, Any]
_OPENS_DOCUMENT = re.compile(r'\s*(\{\s*"|\[\s*[\[{])')
_LAST_TOKEN = re.compile(r"[\w\\.+-]*\s*")
_SPACE = re.compile(r"\s*")
_decode = msgspec.json.Decoder().decode


def json_records(text: str, file: str) -> Iterator[tuple[int, Record | None]]:
    """Each object with its line number. A line that holds none gives None."""
    if not _is_one_per_line(text):
        for line, document in _documents(text, file):
            for item in document if isinstance(document, list) else [document]:
                yield line, item if isinstance(item, dict) else None
        return
    for line, content in enumerate(text.split("\n"), 1):
        if content and not content.isspace():
            yield line, _line_record(content)


def _line_record(line: str) -> Record | None:
    try:
        # Container runtimes and syslog put their own prefix before the object.
        record: Record = _decode(line[line.index("{") :])
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return record


def _is_one_per_line(text: str) -> bool:
    opening = _OPENS_DOCUMENT.match(text)
    if not opening:
        return True
    # A log's first line may be damaged, so its second counts too. A document indents its second.
    lines = text[opening.start(1) : opening.start(1) + (64 << 20)].split("\n", 2)
    return (
        len(lines) > 1
        and opening[1].startswith("{")
        and lines[1] != ""
        and any(line.startswith("{") and _line_record(line) is not None for line in lines[:2])
    )


def _documents(text: str, file: str) -> Iterator[tuple[int, Any]]:
    try:
        whole = _decode(text)
    except (RecursionError, msgspec.DecodeError):
        yield from _documents_in_a_row(text, file)
    else:
        yield 1, whole


def _documents_in_a_row(text: str, file: str) -> Iterator[tuple[int, Any]]:
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line, counted = line + text.count("\n", counted, space.end()), space.end()
        try:
            document, end = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            at_end = "Unterminated" in error.msg or bool(_LAST_TOKEN.fullmatch(text, error.pos))
            problem = "is cut off" if at_end else f"is not valid ({error.msg})"
            raise InputError(
                f"{file}, line {error.lineno}, column {error.colno}: the JSON {problem}. "
                "Export or copy the file again."
            ) from error
        except (RecursionError, ValueError) as error:
            raise InputError(
                f"{file}, line {line}: the JSON is nested too deeply, or holds an endless number. "
                "Check that this is a trace file."
            ) from error
        yield line, document

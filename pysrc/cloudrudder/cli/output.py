"""Results go to standard output; warnings and errors to standard error."""

import io
import sys
from collections.abc import Iterable
from dataclasses import is_dataclass

import msgspec

from cloudrudder.display import printable
from cloudrudder.text import accept_any_text

NO_SETTING_MEETS_THE_LIMIT, CHECK_FAILED = 3, 4
"""Exit codes."""


def accept_any_name() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        accept_any_text(sys.stdout)


def complain(kind: str, message: str) -> None:
    # Not wrapped, so that the flags in a message can be pasted.
    lines = "\n".join(printable(line) for line in message.split("\n"))
    print(f"{kind}: {lines}", file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    """In their order, and each once."""
    sys.stdout.flush()
    for warning in dict.fromkeys(warnings):
        complain("warning", printable(warning))


def public_fields(table: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in table.items() if not key.startswith("_")}


def print_json(result: object) -> None:
    """Infinite numbers become null, and a result's private fields are left out."""
    table = vars(result) if is_dataclass(result) else result
    if isinstance(table, dict):
        result = public_fields(table)
    print(msgspec.json.format(msgspec.json.encode(result)).decode())


def say(text: str = "") -> None:
    print(printable(text))


def say_written(files: Iterable[object]) -> None:
    for file in files:
        say(f"Wrote {file}")


def report_written(path: str) -> None:
    print(f"Wrote the report to {printable(path)}.", file=sys.stderr)

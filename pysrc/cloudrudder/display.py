"""Results as sentences and tables, which the terminal, a notebook and the report all show."""

import html
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cloudrudder.units import format_duration

if TYPE_CHECKING:
    from rich.table import Table as RichTable

PIPE_WIDTH = 200
FIGURES = ("mean", "p50", "p95", "p99")

_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
"""Control characters, those that turn the direction of text, and what XML cannot hold."""
_MOST_NOTEBOOK_ROWS = 60


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    names: int = 1
    """So many columns, from the left, are text. The others are numbers."""


Block = str | Table
"""A paragraph or a table."""


def printable(text: str) -> str:
    """Names come from files. A newline in one is shown as `\\n`, and so on."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text)


def number(value: float) -> str:
    if math.isinf(value):
        return "overload"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")


def duration(seconds: float) -> str:
    return "overload" if math.isinf(seconds) else format_duration(seconds)


def latency_cells(latency: object) -> list[str]:
    """The `FIGURES` of a `Latency`, which is None under overload."""
    return [format_duration(getattr(latency, one)) if latency else "overload" for one in FIGURES]


def replica_label(name: str, pool: str | None) -> str:
    return f"{pool} ({name})" if pool else name


def rich_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], *, names: int
) -> "RichTable":
    """The first `names` columns are text, and the others numbers."""
    from rich import box
    from rich.table import Table as RichTable
    from rich.text import Text

    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, heading in enumerate(headings):
        table.add_column(
            Text(heading), justify="left" if column < names else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def plain_text(blocks: Iterable[Block], warnings: Iterable[str] = ()) -> str:
    """As a command writes them to a file."""
    parts = [*blocks, *(f"Warning: {warning}" for warning in warnings)]
    return "\n\n".join(
        _table_text(one) if isinstance(one, Table) else printable(one) for one in parts
    )


def _table_text(table: Table) -> str:
    from rich.console import Console

    text = io.StringIO()
    console = Console(file=text, width=PIPE_WIDTH, force_jupyter=False, color_system=None)
    console.print(rich_table(table.headings, table.rows, names=table.names))
    return text.getvalue().rstrip("\n")


def notebook_html(blocks: Iterable[Block], warnings: Iterable[str] = ()) -> str:
    """For a `_repr_html_`. It sets no colours, so that it suits any theme."""
    parts = [
        _table_html(block) if isinstance(block, Table) else f"<p>{_escaped(block)}</p>"
        for block in blocks
    ]
    parts += [f"<p><strong>Warning:</strong> {_escaped(warning)}</p>" for warning in warnings]
    # Jupyter would set what lies between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table_html(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * table.names + ["right"] * (len(cells) - table.names)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
        )

    head = row("th", [heading.replace("\n", " ") for heading in table.headings])
    body = "".join(row("td", cells) for cells in table.rows[:_MOST_NOTEBOOK_ROWS])
    hidden = len(table.rows) - _MOST_NOTEBOOK_ROWS
    rest = f"<p>And {hidden:,} more rows.</p>" if hidden > 0 else ""
    return f'<table style="margin: 1em 0"><thead>{head}</thead><tbody>{body}</tbody></table>{rest}'


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def shortened(name: str, most: int) -> str:
    """For a plot. Both ends are kept, since generated names often differ only at the last."""
    text, half = printable(name), (most - 1) // 2
    return text if len(text) <= most else f"{text[: most - 1 - half]}…{text[-half:]}"

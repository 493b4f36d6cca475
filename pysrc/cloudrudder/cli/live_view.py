"""A running controller in the terminal: a table that stays in view, below a line for each entry."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.text import Text

from cloudrudder.cli.output import warn
from cloudrudder.control import telling
from cloudrudder.control.entries import Action, AnyEntry, Window
from cloudrudder.display import printable, rich_table

_ROWS = 8
_STYLES = {"hold": "yellow", "rollback": "red", "evacuate": "red", "failed": "red"}


@contextmanager
def live_view(stream: TextIO) -> Iterator[Callable[[AnyEntry], None]]:
    """In a pipe or a file there are only the lines."""
    if not stream.isatty():
        yield lambda entry: _log(entry, stream)
        return
    console, recent = Console(file=stream), deque[AnyEntry](maxlen=2 * _ROWS)
    waiting = Text("Watching the first window. Ctrl-C stops.", "dim")

    def show(entry: AnyEntry) -> None:
        if isinstance(entry, Window | Action):
            recent.append(entry)
        if any(isinstance(one, Window) for one in recent):
            table = telling.window_table(list(recent), _ROWS)
            live.update(rich_table(table.headings, table.rows, names=table.names))
        if not (isinstance(entry, Action) and entry.status == "applied"):  # the table says that
            _print(entry, console)
        live.refresh()

    with Live(waiting, console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield show


def _log(entry: AnyEntry, stream: TextIO) -> None:
    if text := telling.sentence(entry):
        print(f"{telling.clock_time(entry, '%FT%TZ')} {printable(text)}", file=stream, flush=True)
    warn(entry.warnings if isinstance(entry, Window) else ())


def _print(entry: AnyEntry, console: Console) -> None:
    kind = entry.decision.action if isinstance(entry, Window) else getattr(entry, "status", "")
    if text := telling.sentence(entry):
        time = telling.clock_time(entry, "%H:%M:%S ")
        console.print(Text.assemble((time, "dim"), (printable(text), _STYLES.get(kind, ""))))
    for warning in entry.warnings if isinstance(entry, Window) else ():
        console.print(Text(f"warning: {printable(warning)}", "dim"))

"""Tables in the terminal."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console

from cloudrudder.cli.output import say
from cloudrudder.display import PIPE_WIDTH, Block, Table, rich_table


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            print_table(block.headings, block.rows, names=block.names)
        else:
            say(block)
            say()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, names: int = 1) -> None:
    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)
    console.print(rich_table(headings, rows, names=names))
    console.print()

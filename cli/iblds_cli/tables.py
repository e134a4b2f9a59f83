"""Tables for a terminal, in which users' text is only ever text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from iblds.errors import printable


def text_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1
) -> Table:
    """The first `left` columns hold words; the others hold numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(
            Text(printable(heading)), justify="left" if column < left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(shown(cell)) for cell in row))
    return table


def print_table(table: Table) -> None:
    console = Console()
    (console if console.is_terminal else Console(width=1_000)).print(table)


def shown(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if type(value) is int else printable(str(value))

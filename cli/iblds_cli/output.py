"""Writes a command's notes and files."""

from contextlib import suppress
from pathlib import Path

import click

from iblds.errors import printable
from iblds.notes import in_full


def print_note(message: str) -> None:
    """Prints a message for the user to standard error, apart from the command's result."""
    with suppress(BrokenPipeError):  # a closed pipe must not end the work that the note is about
        click.echo(printable(in_full(message)), err=True)


def write_atomically(path: Path, data: bytes) -> None:
    """Replaces a file, so that an interruption leaves the old file and never a partial one."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)

"""Keeps the values of the user's records out of notes that may be shared, as in a report.

A note is text for the user. One that quotes a value must be a `Note`, whose plain text lacks the
value. So code that treats it as a string can lose the value, but can never pass it on.
"""

from typing import Self


class Note(str):
    """A note's text without any record's value. An empty one is for the terminal alone."""

    full: str
    """The text for the user's own terminal or job file, with the values."""

    @classmethod
    def of(cls, shareable: str, *, full: str) -> Self:
        note = cls(shareable)
        note.full = full
        return note


def in_full(note: str) -> str:
    return note.full if isinstance(note, Note) else note


def framed(before: str, note: str, after: str = "") -> Note:
    """Puts more text around both forms of a note."""
    return Note.of(note and f"{before}{note}{after}", full=f"{before}{in_full(note)}{after}")

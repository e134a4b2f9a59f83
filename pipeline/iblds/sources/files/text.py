"""Streams a file or standard input as numbered lines, decompressing and decoding on the way."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import chardet
from xopen import xopen

from iblds.errors import InvalidInputError
from iblds.settings import ENCODINGS
from iblds.sources.source import Origin

MAX_LINE_CHARACTERS = 4_000_000
_HEAD_BYTES = 1 << 20
_USUAL_COMPRESSION = 4

Lines = Iterator[tuple[int, str]]


def open_bytes(path: Path, origin: Origin) -> tuple[bytes, io.BufferedReader]:
    """Returns the first bytes of the decompressed content, and a reader for all of it.

    The path `-` means standard input.
    """
    with _reading(origin):
        # Opening by descriptor makes xopen detect compression from the content. The name can
        # mislead, because browsers decompress a .gz file and keep its name.
        descriptor = os.dup(sys.stdin.fileno()) if str(path) == "-" else os.open(path, os.O_RDONLY)
        file = io.BufferedReader(io.FileIO(descriptor), _HEAD_BYTES)
        decompressed: Any = xopen(file, "rb", threads=0)
        stream = file if decompressed is file else io.BufferedReader(decompressed, _HEAD_BYTES)
        origin.total_characters = os.fstat(descriptor).st_size
        origin.total_characters *= 1 if stream is file else _USUAL_COMPRESSION
        return stream.peek(), stream


def read_pieces(
    head: bytes, stream: io.BufferedReader, origin: Origin, encoding: str | None
) -> Lines:
    """Decodes the bytes into numbered lines. An overlong line comes in several pieces."""
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise origin.error("this is a workbook or a zip archive: export the table as CSV")
    if encoding is None:
        detected = chardet.detect(head, max_bytes=_HEAD_BYTES, include_encodings=ENCODINGS)
        encoding = detected["encoding"]
        encoding = None if encoding == "ascii" else encoding  # later bytes may be UTF-8
        if encoding == "Windows-1252":
            origin.notes.append("not UTF-8, so read as Windows-1252 (--encoding)")
    try:
        name = codecs.lookup(encoding or "utf-8").name
        # Undecodable bytes are let through here, so that `_numbered` can report their line.
        text = io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name, "surrogateescape")
    except LookupError:
        raise origin.error(f"there is no text encoding {encoding!r}") from None
    return _numbered(text, origin)


def whole_lines(pieces: Lines, origin: Origin) -> Lines:
    """Yields the lines, and raises an error at the first one that is too long."""
    for number, line in pieces:
        if len(line) >= MAX_LINE_CHARACTERS:
            raise origin.error(
                f"the line is longer than {MAX_LINE_CHARACTERS:,} characters", number
            )
        yield number, line


def _numbered(text: io.TextIOWrapper, origin: Origin) -> Lines:
    number = 1
    with text, _reading(origin):
        try:
            while line := text.readline(MAX_LINE_CHARACTERS):
                if not line.isascii():
                    line.encode()  # raises an error if a byte could not be decoded
                if number == 1 and line.count("\0") > len(line) / 4:
                    raise origin.error("this is not text, or is UTF-16: try --encoding utf-16-le")
                origin.characters += len(line)
                yield number, line
                number += line[-1] == "\n"
        except UnicodeError:
            name = text.encoding.removesuffix("-sig")
            problem = f"this is not {name} text: set --encoding, such as cp1252 or cp1250"
            raise origin.error(problem, number) from None


@contextmanager
def _reading(origin: Origin) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except Exception as error:  # each compression library raises different exceptions
        raise origin.error(getattr(error, "strerror", None) or f"cannot be read: {error}") from None

"""A file or standard input as numbered lines: unpacked, decoded and never held whole."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO

from iblds.streams.source import Origin

LONGEST_LINE = 4_000_000
_HEAD = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Lines = Iterator[tuple[int, str]]


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were already read from it put back: a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self._head.readinto(buffer) or self._rest.readinto1(buffer)  # type: ignore[attr-defined]

    def close(self) -> None:
        self._rest.close()


def open_bytes(path: Path, origin: Origin) -> tuple[bytes, IO[bytes]]:
    """The start of the content, and all of it. `-` is standard input."""
    try:
        raw: IO[bytes] = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        head = raw.read(_HEAD if raw.seekable() else 4)
        if head.startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=io.BufferedReader(_Rejoined(head, raw)))  # type: ignore[assignment]
            head = raw.read(_HEAD)
        elif not raw.seekable():
            head += raw.read1(_HEAD)  # type: ignore[attr-defined]
    except (OSError, EOFError, zlib.error) as error:
        raise origin.error(getattr(error, "strerror", None) or error) from None
    return head, io.BufferedReader(_Rejoined(head, raw))


def read_lines(head: bytes, stream: IO[bytes], origin: Origin, encoding: str | None) -> Lines:
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise origin.error("this is a workbook or a zip archive: export the table as CSV")
    encoding = encoding or _encoding_of(head, origin)
    if encoding.lower().replace("_", "-") in ("utf-8", "utf8"):
        encoding = "utf-8-sig"
    try:
        # Undecodable bytes are let through here, so that their line can be named below.
        return _numbered(io.TextIOWrapper(stream, encoding, "surrogateescape"), origin)
    except LookupError:
        raise origin.error(f"there is no text encoding {encoding!r}") from None


def _encoding_of(head: bytes, origin: Origin) -> str:
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        origin.notes.append("not UTF-8, so read as Windows-1252 (--encoding)")
        return "cp1252"
    return "utf-8"


def _numbered(text: io.TextIOWrapper, origin: Origin) -> Lines:
    with text:
        for number in count(1):
            try:
                line = text.readline(LONGEST_LINE)
                if not line.isascii():
                    line.encode()
            except UnicodeError:
                problem = f"this is not {text.encoding} text: name its --encoding"
                raise origin.error(problem, number) from None
            except (OSError, EOFError, zlib.error) as error:
                raise origin.error(f"cannot be read further: {error}", number) from None
            if len(line) >= LONGEST_LINE:
                raise origin.error(f"longer than {LONGEST_LINE:,} characters", number)
            if number == 1 and line.count("\0") > len(line) / 4:
                raise origin.error("this is not text, or is UTF-16: try --encoding utf-16-le")
            if not line:
                return
            yield number, line

"""The wire formats. Each is a module here that has a `CODEC`."""

from functools import cache
from importlib import import_module

from iblds.wire.codecs.base import Codec

# The first that recognises a value reads it. JSON takes all that is left.
FORMATS = ("msgpack", "framed", "json")


def codec_of(value: bytes | None) -> Codec:
    for codec in _codecs():
        if codec.recognises(value or b""):
            break
    return codec


@cache
def _codecs() -> list[Codec]:
    return [import_module(f"{__name__}.{name}").CODEC for name in FORMATS]

"""Normalises a text to lower-case words with spaces between them."""

import unicodedata

# The text layer reads only the start of a longer text.
MAX_CHARACTERS = 20_000
_MAX_CACHED_CHARACTERS = 50_000


class _Replacements(dict[int, str]):
    """A table for `str.translate`, which is filled on demand."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        # The vowel signs of Thai and Hindi are marks, which a regular expression's \w leaves out.
        if category[0] in "LMN":
            replacement = character
        elif category in ("Sc", "So") or character in "?!":  # such as $ and emoji
            replacement = f" {character} "
        else:
            replacement = "" if category == "Cf" and character != "\u200b" else " "
        if len(self) < _MAX_CACHED_CHARACTERS:
            self[code] = replacement
        return replacement


_REPLACEMENTS = _Replacements()


def normalised(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()
    return folded[:MAX_CHARACTERS].translate(_REPLACEMENTS)

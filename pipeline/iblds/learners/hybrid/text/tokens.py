"""Splits normalised texts into hashed tokens: words, pairs of words and character n-grams.

In a script without spaces a whole phrase is one word, and its n-grams stand in for the real words.
"""

import numpy as np

from iblds.learners.hybrid.text.arrays import Documents, TokenWorkspace
from iblds.search.arrays import Ints
from iblds.search.compiling import compiled, inlined

_SPACE = 32
_NGRAM_LENGTH = 4
_WORD_VALUE, _PAIR_VALUE, _NGRAM_VALUE = 1.0, 0.5, 0.5
# One character starts at most this many tokens, counting those that start at a word's edge.
_MAX_TOKENS_PER_CHARACTER = 6


@compiled
def find_tokens(documents: Documents, row: int, workspace: TokenWorkspace) -> int:
    """Fills in the row's distinct tokens, and returns their count.

    The values have a total length of 1, of which each text has an equal part, however long it is.
    """
    tokens, count = workspace.tokens, 0
    texts = documents.rows[row, 1] - documents.rows[row, 0]
    for text in range(documents.rows[row, 0], documents.rows[row, 1]):
        first, count = count, _add_text(documents, text, workspace, count)
        power = 0.0
        for index in range(first, count):
            power += tokens[index].value ** 2
        scale = 1 / np.sqrt(power * texts)
        for index in range(first, count):
            tokens[index].value *= scale
    return count


@compiled
def _add_text(documents: Documents, text: int, workspace: TokenWorkspace, count: int) -> int:
    characters, salt = documents.characters, documents.salts[text]
    start, text_end = documents.bounds[text], documents.bounds[text + 1]
    slots = 16
    while slots < min(2 * _MAX_TOKENS_PER_CHARACTER * (text_end - start), len(workspace.seen)):
        slots *= 2
    for slot in range(slots):
        workspace.seen[slot] = 0
    previous_hash, previous_start = 0, -1
    while start < text_end:
        if characters[start] == _SPACE:
            start += 1
            continue
        lengths, end, word = _ngram_lengths(workspace.scripts, characters[start]), start, salt
        while (
            end < text_end
            and characters[end] != _SPACE
            and _ngram_lengths(workspace.scripts, characters[end]) == lengths
        ):
            word, end = _extended(word, characters[end]), end + 1
        count = _add(workspace, slots, count, word, start, end, _WORD_VALUE)
        if previous_start >= 0:
            pair = _extended(_extended(previous_hash, 0), word)
            count = _add(workspace, slots, count, pair, previous_start, end, _PAIR_VALUE)
        # The word has a space on each side, so that prefixes and suffixes are told apart.
        for first in range(start - 1, end):
            ngram = salt + 1
            for last in range(first, min(first + lengths[1], end + 1)):
                ngram = _extended(ngram, characters[last] if start <= last < end else _SPACE)
                if last - first + 1 >= lengths[0] and last >= start:
                    left, right = max(first, start), min(last + 1, end)
                    count = _add(workspace, slots, count, ngram, left, right, _NGRAM_VALUE)
        previous_hash, previous_start, start = word, start, end
    return count


@inlined
def _ngram_lengths(scripts: Ints, character: int) -> tuple[int, int]:
    """Returns the least and the greatest length of the n-grams in a character's script."""
    for script in range(len(scripts) if character >= scripts[0, 0] else 0):
        if scripts[script, 0] <= character <= scripts[script, 1]:
            return scripts[script, 2], scripts[script, 2] + 2
    return _NGRAM_LENGTH, _NGRAM_LENGTH


@inlined
def _extended(hash: int, item: int) -> int:
    """Returns the hash of a sequence with one more item."""
    bits = (np.uint64(hash) ^ np.uint64(item)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return int(np.int64(bits >> np.uint64(20)))


@compiled
def _add(
    workspace: TokenWorkspace, slots: int, count: int, hash: int, start: int, end: int, value: float
) -> int:
    """Adds a token unless the text has had it, or the row has too many. Returns the new count."""
    if count == len(workspace.tokens):
        return count
    slot = hash & (slots - 1)
    while workspace.seen[slot]:
        if workspace.seen[slot] == hash + 1:
            return count
        slot = (slot + 1) & (slots - 1)
    workspace.seen[slot], token = hash + 1, workspace.tokens[count]
    token.hash, token.start, token.end = hash, start, end
    # With a sign from the hash, tokens that share a weight cancel out on average.
    token.value = value if hash >> 43 else -value
    return count + 1

"""The ranges of Unicode whose scripts do not mark each word with spaces."""

UNSPACED_SCRIPTS = (
    (0x0E00, 0x109F, 2),  # Thai, Lao, Tibetan and Burmese
    (0x1780, 0x17FF, 2),  # Khmer
    (0x3005, 0x30FF, 1),  # kana
    (0x3400, 0x9FFF, 1),  # Han
    (0xAC00, 0xD7AF, 1),  # Hangul, which has spaces, but attaches its particles to the word
    (0xF900, 0xFAFF, 1),  # Han
    (0x20000, 0x3FFFF, 1),  # Han
)
"""The first and the last code point of each range, and how many characters a short word has."""

UNSPACED_CHARACTERS = "".join(f"{chr(low)}-{chr(high)}" for low, high, _ in UNSPACED_SCRIPTS)
"""The same ranges, for a character class of a regular expression."""

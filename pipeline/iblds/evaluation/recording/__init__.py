"""Collects what only the HTML report shows, in bounded memory, while an evaluation runs."""

MIN_SHARED_EVENTS = 30
"""A class, a word or a feature's name is shown only if at least so many events have it."""

"""The metrics consumer's logic: scores in, series out."""

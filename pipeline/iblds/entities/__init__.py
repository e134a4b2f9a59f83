"""Computes an event's features from the earlier events and labels of its card or customer."""

"""Looks into a job's past: the answer that an event got, and the model that gave it."""

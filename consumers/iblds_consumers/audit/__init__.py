"""Reads a job's audit trail, and rebuilds the model that answered a past event."""

"""The feature stage: one relay gives all of a job's events and queries their entity features."""

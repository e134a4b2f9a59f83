"""Polling, partition tasks and checkpoints: written once, used by both consumers."""

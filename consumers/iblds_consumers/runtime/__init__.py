"""Polling, partition tasks and checkpoints: what the workers share."""

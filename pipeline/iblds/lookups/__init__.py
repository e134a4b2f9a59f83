"""Joins events with the user's tables. The backtest and the relay share this code."""

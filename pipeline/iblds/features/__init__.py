"""Checking named values, and turning them into rows. No schema is declared: it grows."""

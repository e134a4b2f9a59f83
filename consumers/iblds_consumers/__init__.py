"""The learner and metrics consumers, and the runtime that they share."""

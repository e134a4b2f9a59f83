"""Measuring learners: the statistics that Kafka and offline runs share, and the experiments."""

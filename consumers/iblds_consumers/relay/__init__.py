"""The relay's logic: a user's events and labels in, queries and examples out. No Kafka."""

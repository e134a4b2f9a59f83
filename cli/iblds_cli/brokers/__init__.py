"""Two brokers that need no Docker: real Apache Kafka, and librdkafka's embedded stand-in."""

"""Settings, topics and clients: what producers and consumers share of Kafka."""

"""The learners. They know nothing of Kafka, files or plots."""

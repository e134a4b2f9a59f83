"""Speed, memory and accuracy, measured beside MOA, River and bare Kafka loops in one run."""

"""The learner, the metrics consumer and the relay, their runtime, and a job's status."""

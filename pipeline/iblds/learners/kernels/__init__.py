"""The compiled loop of each learner."""

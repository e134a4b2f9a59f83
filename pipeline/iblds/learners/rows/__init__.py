"""Our own learners work on rows of numbers, many in one call."""

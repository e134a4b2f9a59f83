"""The whole pipeline as child processes, watched through its own metrics endpoint."""

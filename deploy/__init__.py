"""Files for running the pipeline, and the program that writes its dashboards."""

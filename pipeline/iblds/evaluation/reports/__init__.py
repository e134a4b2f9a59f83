"""Shows the result of an evaluation as tables, as plots and as an HTML page."""

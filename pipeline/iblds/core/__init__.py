"""Events, values and the protocols of models. Nothing here imports the rest of iblds."""

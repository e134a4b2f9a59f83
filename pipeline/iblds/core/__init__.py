"""Events, values and the protocols of models. Of iblds, only the errors are imported here."""

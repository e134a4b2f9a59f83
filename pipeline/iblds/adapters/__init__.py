"""Our learners for other libraries: `iblds.adapters.river` and `iblds.adapters.sklearn`."""

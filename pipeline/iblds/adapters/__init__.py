"""IBL-DS and blend for other libraries: `iblds.adapters.river` and `iblds.adapters.sklearn`."""

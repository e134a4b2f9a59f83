"""Models that other people wrote: any `iblds.Model`, and scikit-learn estimators."""

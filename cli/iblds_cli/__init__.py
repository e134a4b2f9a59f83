"""The `iblds` command."""

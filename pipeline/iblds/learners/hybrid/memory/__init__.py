"""The hybrid's long-term memory: boosted trees on a bounded sample of the whole past.

It runs after the other layers, whose prediction it calls the short-term one, and corrects it.

- `layer` schedules the work, and `saved` stores and validates the arrays.
- `kernel` predicts each row and offers it to the `sample`.
- `delays` and `weighting` allow for the labels that have not arrived yet.
- `imputation` allows for the labels that blocking prevents.
- `forest` and `splitting` grow the trees, and `calibration` weighs the votes.
"""

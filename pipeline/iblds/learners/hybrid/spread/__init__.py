"""The hybrid's `Spread` of a numeric target: its median, and how far it lies from that.

One more forest learns these from the long-term memory's sample, and keeps no rows of its own. It
exists only while quantiles or intervals are asked for, and never changes the predicted mean.

- `layer` schedules the work, and saves and restores the `arrays`.
- `training` grows the trees, and `effects` corrects them after each example.
- `kernel` holds the compiled loops.
"""

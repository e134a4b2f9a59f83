"""The hybrid's text layer: a linear model over hashed words, which corrects the other layers.

`layer` is the Python side, `tokens` and `kernel` are compiled, and `arrays` describes the state.
"""

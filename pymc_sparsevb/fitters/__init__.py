"""The entry points: each reads a model, solves it and packages the answer."""

"""Random regressions, their true inclusion probabilities, and the judging of fits to them.

`generator.random_case` makes a case, `truth.truth` solves it with NumPy and SciPy alone, and
`study` fits it and judges the outcomes. `benchmarks.random_models` runs the whole study.
"""

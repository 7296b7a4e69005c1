"""Work out what each variable of a graph computes, as a sum of indicators times coefficients."""

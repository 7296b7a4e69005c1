"""Read the indicators and their slabs as one block of any model, given its other variables."""

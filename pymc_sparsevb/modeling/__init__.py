"""What users put in a model."""

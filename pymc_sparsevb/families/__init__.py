"""Response families, one to a file. `family.py` says what each must supply."""

"""Maximisation and root finding for thousands of small problems at once."""

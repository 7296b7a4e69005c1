"""The mean-field approximation, and the search for its best bound."""

"""Response families. Each supplies its derivatives, and a table for compiled code."""

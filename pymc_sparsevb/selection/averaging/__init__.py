"""Model averaging: enumeration, adaptive sampling without replacement, and a consistent walk."""

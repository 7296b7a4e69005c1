"""The exact sampler. Start with run.py; docs/sampler.md explains the method."""

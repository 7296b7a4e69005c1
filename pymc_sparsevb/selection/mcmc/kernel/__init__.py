"""The sampler's compiled moves. Start with loop.py."""

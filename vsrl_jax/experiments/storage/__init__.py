"""Storing a sweep: the manifest, the blocks and the results file."""

"""Finds the revisions that changes first show in, and shrinks a config to one change."""

"""Generates small random net dicts that are likely to build."""

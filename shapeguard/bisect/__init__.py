"""Searches a history for the revisions in which changes first show, and confirms what it finds."""

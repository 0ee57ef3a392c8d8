"""Finds structural changes. Each module here is imported automatically, and has `find(pair) -> Iterator[Change]`."""

"""Finds structural changes. Every module here is used, and has `find(pair: SnapshotPair) -> Iterator[Change]`."""

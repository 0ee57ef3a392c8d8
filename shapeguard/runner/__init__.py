"""Turns cases into snapshots: from the cache, from an equivalent revision, or by a build here or on a cluster."""

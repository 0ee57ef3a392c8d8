"""Compares two snapshots and returns typed changes, each marked as a cause or an effect. It has no side effects."""

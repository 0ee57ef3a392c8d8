"""Reads and writes goldens: snapshots kept on disk. docs/goldens.md describes the format."""

"""The typed jobs and snapshots that the host and the probe exchange as JSON. Both sides use these same classes."""

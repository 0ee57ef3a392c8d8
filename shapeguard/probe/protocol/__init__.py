"""The typed jobs and records that the host and the probe exchange as JSON. Both sides use these same classes."""

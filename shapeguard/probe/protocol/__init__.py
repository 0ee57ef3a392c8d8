"""The typed jobs and records that the host and the probe exchange."""

"""The numbers that a case runs on, and the fingerprints of those that it gives."""

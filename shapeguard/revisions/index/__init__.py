"""Package indexes: which ones the user's settings name, what they offer, and installing one of their files."""

"""Results as text for people and for programs: one renderer a format."""

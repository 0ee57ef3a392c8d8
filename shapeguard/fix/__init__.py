"""Finds, writes and verifies the edits that keep a config's model on another revision or behaviour version."""

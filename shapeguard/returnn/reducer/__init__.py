"""Shrinks a net dict to a small config that still shows a change."""

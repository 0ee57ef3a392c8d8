"""Records what a build depends on, so that the host knows when its result can be used again."""

"""Makes seeded inputs, variables and draws, plans the passes of a run, and describes the numbers that come out."""

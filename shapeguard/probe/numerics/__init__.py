"""Makes seeded inputs and variables, and computes fingerprints of the layers' outputs."""

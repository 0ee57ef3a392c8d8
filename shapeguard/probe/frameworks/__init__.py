"""One folder for each framework: it observes a run."""

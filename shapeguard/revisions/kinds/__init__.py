"""One module for each kind of revision."""

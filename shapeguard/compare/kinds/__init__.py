"""One module for each kind of structural change."""

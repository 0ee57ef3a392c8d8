"""Plain data that all other parts share: cases, revisions, changes, results with their exit codes, and errors."""

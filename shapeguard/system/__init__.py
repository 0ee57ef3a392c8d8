"""Safe use of the operating system: files that are written atomically, and processes that end with ours."""

"""What the commands do, as functions from options to results. Nothing here prints."""

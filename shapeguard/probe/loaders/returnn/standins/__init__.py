"""Stand-ins for the files and commands of the cluster that a config was written for."""

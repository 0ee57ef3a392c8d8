"""The probe's processes: a server that forks for each revision and for each case."""

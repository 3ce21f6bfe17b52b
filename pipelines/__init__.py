"""The `medvlm` command and whole jobs."""

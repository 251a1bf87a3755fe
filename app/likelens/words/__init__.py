"""What counts as a word, and under which tokens an item is found. Both stores index these tokens and nothing else."""

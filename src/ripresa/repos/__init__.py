"""Git repositories that programs name: commits, checks, reviews and integration lanes."""

"""The JavaScript guest: a fresh QuickJS context for each run."""

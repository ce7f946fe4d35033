"""Fuzzing: any source gives an artifact or a diagnostic, and any value its JSON or a refusal."""

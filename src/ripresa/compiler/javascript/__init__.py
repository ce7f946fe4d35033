"""The JavaScript front end: parsing, the mapping to the IR, language rules and lowering."""

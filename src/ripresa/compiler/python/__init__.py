"""The Python front end: parsing, the mapping to the IR, language rules and lowering."""

"""Evidence for the guarantees that Ripresa makes. It is for contributors, and is not shipped."""

"""The host's own code, as effects run it: capabilities, entities, and the phases of machines."""

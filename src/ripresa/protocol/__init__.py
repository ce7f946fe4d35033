"""What the layers say to each other: values, the host API, records, artifacts and errors."""

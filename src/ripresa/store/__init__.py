"""Where instances, their logs and their inboxes are kept."""

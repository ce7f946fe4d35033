"""The code that runs outside the host: in a fork server, and in the guests that it forks."""

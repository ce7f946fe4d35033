"""A web process and two worker processes, on SQLite and on Postgres.

Each case has fresh processes and a fresh store, and checks the results of its runs.
"""

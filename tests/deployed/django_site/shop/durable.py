from contextlib import contextmanager

from django.db import close_old_connections

from ripresa import App, open_project

app = App()
rt = open_project(app=app, serve=False).on_demand()


@contextmanager
def orm():
    """Do as Django does around a request, since capabilities run in long-lived threads."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()

import pytest


@pytest.fixture
def set_keys(monkeypatch):
    """Sets the keys of the runtimes that are opened from now on. It begins with none."""

    def set_keys(*keys):
        if keys:
            monkeypatch.setenv("RIPRESA_KEYS", ",".join(keys))
        else:
            monkeypatch.delenv("RIPRESA_KEYS", raising=False)

    set_keys()
    return set_keys

"""Fixtures for pytest. The runtime is not imported until a test asks for a kit."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from ripresa.testing import capture

if TYPE_CHECKING:
    from ripresa.app import App
    from ripresa.testing.kit import Kit


def pytest_configure(config: pytest.Config) -> None:
    if manager := config.pluginmanager.getplugin("capturemanager"):
        capture.managers.append(manager)
        config.add_cleanup(capture.managers.pop)


@pytest.fixture
def ripresa_app() -> "App | None":
    """Override this to give `ripresa_kit` your app."""
    return None


@pytest.fixture
def ripresa_kit(ripresa_app: "App | None") -> "Iterator[Kit]":
    """A `ripresa.testing.Kit` with an empty store."""
    from ripresa.testing.kit import Kit

    with Kit(ripresa_app) as kit:
        yield kit

"""Builds the runtime that a project's `ripresa.toml` describes."""

import os
from pathlib import Path
from typing import Any

from ripresa.app import App
from ripresa.app.config import (
    FILE_NAME,
    app_of,
    find_config,
    read_config,
    store_location,
)
from ripresa.protocol.errors import Refused
from ripresa.runtime.runtime import DEFAULT_STORE, Runtime


def open_project(
    config: str | os.PathLike[str] | None = None, *, app: App | None = None, **options: Any
) -> Runtime:
    """Return the project's runtime, to be opened by `with` or `async with`.

    `config` is the file or its folder. By default it is the nearest file from here upward. `app`
    replaces the app that the file names, and the file's tables are added to it. `options` are those
    of `Runtime`. They override RIPRESA_STORE, which overrides the file.
    """
    file = find_config(Path()) if config is None else Path(config).absolute()
    if file is None:
        raise Refused(f"there is no {FILE_NAME} in {Path.cwd()} or above it")
    if file.is_dir():
        file /= FILE_NAME
    settings = read_config(file)
    store = str(DEFAULT_STORE) if settings.store is None else settings.store
    options = {
        # The command line reads this variable too. If only one of the two did, a worker could serve
        # one store while this runtime starts runs in another.
        "store": os.environ.get("RIPRESA_STORE") or store_location(store, file.parent),
        "policy": settings.policy,
        "limits": settings.limits,
        "sandbox": settings.sandbox,
        "retention": settings.retention,
        **settings.workers.given(),
        **options,
    }
    app = app_of(settings, file, app or settings.app, file.parent)
    return Runtime(app, **options)

"""Checks the packages that an operator allows programs to import."""

from collections.abc import Iterable
from importlib.machinery import PathFinder

from ripresa.protocol.errors import Refused
from ripresa.protocol.python import package_of


def checked_packages(names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise Refused(f"packages is a list of names, as in [{names!r}]")
    return [_checked(name) for name in names]


def _checked(name: str) -> str:
    from ripresa.guests.launch import import_path

    if not (isinstance(name, str) and name.isidentifier()):
        raise Refused(
            f"{name!r} is not the import name of a top-level package; write it as in `import`,"
            ' such as "dateutil" for python-dateutil and all of its modules'
        )
    package = package_of(name)
    if package is None:
        raise Refused(
            f"{name} cannot be allowed as a package: programs have the parts of the standard"
            " library and of Ripresa that are safe to replay, and a capability can use the rest"
        )
    if PathFinder.find_spec(name, import_path()) is None:
        raise Refused(
            f"the package {name} is not installed; install it into this Python's environment,"
            " and list it by the name that `import` takes"
        )
    return package

"""Advice on installing an extra, which is a group of optional dependencies."""


def how_to_install(extra: str) -> str:
    """The pip command that installs an extra.

    It lists the extra's requirements instead of `ripresa[extra]`, because a package named `ripresa`
    on a registry could be anyone's.
    """
    import shlex
    from importlib.metadata import distributions

    declared = [line for each in distributions(name="ripresa") for line in each.requires or ()]
    marker = f"; extra == '{extra}'"
    wanted = dict.fromkeys(line.removesuffix(marker) for line in declared if line.endswith(marker))
    if not wanted:
        return f"in a clone of Ripresa, pip install '.[{extra}]'"
    return shlex.join(["pip", "install", *wanted])

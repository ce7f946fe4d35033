"""Compiling programs that tests write inline."""

from textwrap import dedent

from ripresa.compiler import compile_file, compile_source, source_from_text


def python(text):
    return compile_source(source_from_text(dedent(text).lstrip("\n"), "python"))


def javascript(text):
    return compile_source(source_from_text(dedent(text).lstrip("\n"), "javascript"))


def project(folder, files):
    """Writes the files and compiles the first."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(text))
    return compile_file(folder / next(iter(files)))


def codes(artifact):
    return [found.code for found in artifact.diagnostics]


def site_ids(artifact):
    return [site.id for site in artifact.sites]

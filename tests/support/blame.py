"""What a diagnostic points at."""


def underlined(artifact, found):
    line = artifact.source.files[found.file].split("\n")[found.line - 1]
    return line[found.column - 1 :][: found.length]


def blamed(artifact, code):
    """The text under the artifact's only error, which has this code and a fix."""
    [found] = artifact.errors("durable")
    assert (found.code, found.severity, bool(found.fix)) == (code, "error", True)
    return underlined(artifact, found)

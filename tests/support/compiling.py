"""Compiling programs that tests write inline."""

from textwrap import dedent

from ripresa.compiler import compile_file, compile_source, source_from_text, views_of
from ripresa.protocol import views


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


def views_in(language, text):
    return views_of(source_from_text(dedent(text).lstrip("\n"), language))


def shape(topology):
    """A topology in one line, without its places and the texts that differ between languages."""
    ids = {}

    def body(nodes):
        return " ".join(map(one, nodes))

    def one(node):
        inner = "|".join(map(body, views.bodies_of(node)))
        match node:
            case views.StepNode():
                return "/".join(node.targets) if node.op == "call" else node.op
            case views.Helper():
                return f"{node.function}()"
            case views.Exit():
                return node.how
            case views.Decision():
                return "if(" + "|".join(map(arm, node.arms)) + ")"
            case views.Join():
                return "join" + "".join(f"#{ids[fork]}" for fork in node.forks)
            case views.Fork(join=None):
                return f"start#{ids.setdefault(node.id, len(ids) + 1)}({inner})"
            case views.Fork():
                branches = "|".join("*" * bool(b.over) + body(b.body) for b in node.branches)
                return f"{node.join}{'!' * node.settles}({branches})"
            case views.Opaque():
                return f"{node.code}?({inner})"
        return f"{type(node).__name__.lower()}({inner.strip('|')})"

    def arm(each):
        test = f"[{body(each.test)}]" if each.test else ""
        return (
            test + "else " * (each.condition is None) + body(each.body) + "…" * each.falls_through
        )

    first, *helpers = topology.functions
    parts = [body(first.body), *(f"{each.name}: {body(each.body)}" for each in helpers)]
    return "; ".join([*parts, *map(one, topology.elsewhere)])

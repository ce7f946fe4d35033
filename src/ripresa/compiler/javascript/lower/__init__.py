"""Turns a program into scripts for the JavaScript guest, keeping each line's number."""

import msgspec
from tree_sitter import Tree

from ripresa.compiler.javascript.lower.modules import Modules
from ripresa.compiler.javascript.lower.reach import Reach
from ripresa.compiler.javascript.lower.rewrite import Rewriter
from ripresa.compiler.javascript.lower.survey import survey
from ripresa.compiler.plan import Plan


def lower(plan: Plan[Tree]) -> bytes:
    files = survey(plan)
    modules = Modules(files, plan.entry)
    reach = None if modules.is_async() else Reach(files, modules.exported_names())
    scripts = [(file.path, Rewriter(file, modules, reach).script()) for file in modules.in_order()]
    style = "async" if reach is None else "blocking"
    old_sites = [site for file in plan.files.values() for site in file.old_fork_sites.values()]
    return msgspec.json.encode({"style": style, "scripts": scripts, "old_fork_sites": old_sites})

"""Turns a program into scripts for the JavaScript guest, keeping each line's number.

In the blocking style, each function that may wait for an operation becomes a generator, so that the
guest can suspend it. In the async style, awaits and promises get hooks by which the guest keeps
track of the current scope. `rewrite.py` has the table of rules, and `writer.py` applies them.
"""

import msgspec
from tree_sitter import Tree

from ripresa.compiler.javascript.lower.may_block import MayBlock
from ripresa.compiler.javascript.lower.modules import Modules
from ripresa.compiler.javascript.lower.rewrite import Rewriter
from ripresa.compiler.javascript.lower.survey import survey
from ripresa.compiler.plan import Plan


def lower(plan: Plan[Tree]) -> bytes:
    files = survey(plan)
    modules = Modules(files, plan.entry)
    may_block = None if modules.is_async() else MayBlock(files, modules)
    scripts = [
        (file.path, Rewriter(file, modules, may_block).script(is_imported=is_imported))
        for is_imported, group in ((False, modules.only_required()), (True, modules.in_order()))
        for file in group
    ]
    style = "async" if may_block is None else "blocking"
    old_sites = [site for file in plan.files.values() for site in file.old_fork_sites.values()]
    program = {"style": style, "scripts": scripts, "old_fork_sites": old_sites}
    return msgspec.json.encode(program | {"second_parameter": plan.params.parameter})

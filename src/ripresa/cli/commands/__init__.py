"""The commands. Each module here is imported only when one of its commands is asked for.

A command is a function that takes the `Invocation` and then its own arguments, and returns an exit
code. Its docstring is its help. The parser adds the shared options, and reports a `RipresaError`.

A new command needs only a module here that is named after it, with a function of the same name.
"""

import pkgutil
from collections.abc import Callable
from importlib import import_module

# The module and function of each command that has a chosen place in the help.
_LISTED = {
    "init": "init.init",
    "check": "programs.check",
    "graph": "graph.graph",
    "run": "run.run",
    "resume": "runs.resume",
    "publish": "workflows.publish",
    "workflows": "workflows.workflows",
    "start": "runs.start",
    "worker": "worker.worker",
    "workers": "workers.workers",
    "serve": "serve.serve",
    "mcp": "mcp.mcp",
    "list": "inspection.list_runs",
    "problems": "problems.problems",
    "show": "inspection.show",
    "findings": "findings.findings",
    "signal": "messages.signal",
    "ask": "messages.ask",
    "query": "query.query",
    "approve": "messages.approve",
    "reject": "messages.reject",
    "cancel": "runs.cancel",
    "entity": "entities.entity",
    "retry": "runs.retry",
    "fork": "fork.fork",
    "debug": "debug.debug",
    "replay": "repair.replay",
    "upgrade": "repair.upgrade",
    "preflight": "preflight.preflight",
    "prune": "repair.prune",
    "delete": "delete.delete",
    "backup": "backups.backup",
    "restore": "backups.restore",
    "reopen": "backups.reopen",
    "encrypt": "encrypt.encrypt",
    "types": "types.types",
    "schedule set": "schedules.set_schedule",
    "schedule list": "schedules.list_schedules",
    "schedule pause": "schedules.pause_schedule",
    "schedule resume": "schedules.resume_schedule",
    "schedule trigger": "schedules.trigger_schedule",
    "schedule backfill": "schedules.backfill_schedule",
    "schedule remove": "schedules.remove_schedule",
    "token create": "tokens.create_token",
    "token list": "tokens.list_tokens",
    "token revoke": "tokens.revoke_token",
}
_LISTED_MODULES = {place.partition(".")[0] for place in _LISTED.values()}

COMMANDS = _LISTED | {
    module.name: f"{module.name}.{module.name}"
    for module in pkgutil.iter_modules(__path__)
    if module.name not in _LISTED_MODULES
}

# The help of the whole, and of the first words of the commands that have two.
GROUPS = {
    "": "Durable execution for plain Python, JavaScript and TypeScript programs, in a sandbox.",
    "schedule": "Run workflows on cron lines.",
    "token": "Manage the tokens of the HTTP API.",
}


def load(words: str) -> Callable[..., int]:
    module, name = COMMANDS[words].split(".")
    command: Callable[..., int] = getattr(import_module(f"{__name__}.{module}"), name)
    return command

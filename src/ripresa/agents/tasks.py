"""Checking the fields of a `ctx.agent`, and telling if it is for a model, a command or an edit."""

from typing import Literal

from ripresa.agents import blocks
from ripresa.agents.settings import Role
from ripresa.protocol.errors import Refused
from ripresa.protocol.operations import Agent
from ripresa.worker.handlers.shapes import InvalidArguments

Executor = Literal["model", "command", "edit"]


def executor_for(task: Agent, role: Role) -> Executor:
    is_edit = (task.file, task.append, task.content) != (None, None, None)
    if problem := _problem_of_place(task) or (
        _problem_of_edit(task) if is_edit else _problem_of_prompt(task, role)
    ):
        raise InvalidArguments(f"ctx.agent: {problem}")
    if task.deps is not None and (is_edit or role.agent is None):
        raise InvalidArguments("ctx.agent: `deps` is for a prompt to a role that has an `agent`")
    return "edit" if is_edit else "model" if role.converses else "command"


def _problem_of_place(task: Agent) -> str | None:
    if (task.repo is None) != (task.branch is None):
        return "`repo` and `branch` go together, and one is missing"
    return None


def _problem_of_edit(task: Agent) -> str | None:
    if task.prompt is not None:
        return "give a `prompt`, or a `file` with `append` or `content`, not both"
    if task.file is None:
        return "`append` and `content` need a `file`"
    if (task.append is None) == (task.content is None):
        return "a `file` needs either `append` or `content`"
    if task.repo is None:
        return "a `file` needs a `repo` and a `branch`"
    if task.session is not None:
        return "a plain edit has no conversation, so it takes no `session`"
    return None


def _problem_of_prompt(task: Agent, role: Role) -> str | None:
    if task.prompt is None:
        return "give a `role` and a `prompt`, or a `file` with `append` or `content`"
    try:
        content = blocks.of_prompt(task.prompt)
    except Refused as problem:
        return str(problem)
    has_image = blocks.holds_an_image(content)
    if not (has_image or blocks.text_of(content).strip()):
        return "the `prompt` is empty"
    if has_image and role.command is not None:
        return f"the role {task.role} runs a command, which cannot be given an image"
    if task.role is None:
        return "a `prompt` needs a `role`"
    if not role.converses and role.command is None:
        return f"the role {task.role} has no `model` or `command` to take a prompt"
    return None

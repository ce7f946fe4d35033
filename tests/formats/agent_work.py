"""The content of a fixture: agents, a review and integrations, each stopped part of the way."""

import asyncio
import os
import subprocess
import threading

from formats.moment import LONG_AGO, die_when_still
from support.models import calls, says

from ripresa import App, Policy, StepContext, source_from_text

POLICY = Policy(require_approval=["pay"], approve_paths=["migrations/**"], require_review=True)
BRANCHES = {"migrate": "migrations/1.sql", "first": "first.txt", "second": "second.txt"}

SESSION = """
def run(ctx):
    def ask(prompt):
        return ctx.agent(role="clerk", prompt=prompt, session="desk")

    return [ask("hello"), ask(ctx.params["prompt"]), ask("goodbye")]
"""
SHARED_SESSION = """
def run(ctx):
    def ask(prompt):
        return ctx.agent(role="clerk", prompt=prompt, session="desk")["output"]

    def second():
        ctx.wait_signal("next")
        return ask("goodbye")

    return ctx.parallel([lambda: ask("approval"), second])
"""
EDIT = """
def run(ctx):
    return ctx.agent(role="clerk", prompt="edit", repo="shop", branch="edited")
"""
REVIEW = """
def run(ctx):
    return ctx.review(role="clerk", repo="shop", branch="first")
"""
LAND = """
def run(ctx):
    ctx.review(repo="shop", branch=ctx.params["branch"])
    return ctx.integrate(repo="shop", branch=ctx.params["branch"])
"""

# For each prompt, the tools that the model calls before it answers, one in each turn.
_FINDING = {"severity": "info", "file": "first.txt", "line": 1, "message": "fine"}
TOOL_CALLS = {
    "hello": [],
    "goodbye": [],
    "tool": [("work", {"name": "tool"}), ("hold", {"name": "tool"})],
    "turn": [("work", {"name": "turn"})],
    "approval": [("work", {"name": "approval"}), ("pay", {"name": "approval"})],
    "edit": [("write_file", {"path": "new.txt", "content": "written before the upgrade\n"})],
    "review": [("work", {"name": "review"}), ("final_result", {"findings": [_FINDING]})],
}


def position(request):
    """The task's prompt, and how many tool results the model has had since."""
    roles = [role for role, _ in request.said]
    start = max(index for index, role in enumerate(roles) if role == "user")
    prompt = request.said[start][1]
    return prompt if prompt in TOOL_CALLS else "review", roles[start:].count("tool")


def script(hold):
    """With `hold`, the model never gives the replies that are to be cut off."""

    def reply(request):
        prompt, done = position(request)
        if hold and (prompt, done) in [("turn", 1), ("edit", 1), ("review", 1)]:
            threading.Event().wait()
        rest = TOOL_CALLS[prompt][done:]
        return calls(rest[0]) if rest else says(f"{prompt} done")

    return reply


def git(repo, *arguments, input=None):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", repo, *arguments]
    return subprocess.check_output(command, input=input, env=environment, text=True)


def build_repo(folder):
    """Its commits have fixed authors and dates, so they have the same hashes every time."""
    git(folder, "init", "-q", "--bare", "--object-format=sha1", "-b", "main", "shop.git")
    stream = ""
    for branch, path in {"main": "README.md", **BRANCHES}.items():
        parent = "" if branch == "main" else "from refs/heads/main\n"
        stream += (
            f"commit refs/heads/{branch}\ncommitter Tester <tester@example.com> {LONG_AGO} +0000\n"
            f"data <<END\nAdd {path}\nEND\n{parent}"
            f"M 644 inline {path}\ndata <<END\n{branch}\nEND\n"
        )
    git(folder / "shop.git", "fast-import", "--quiet", input=stream)
    return folder / "shop.git"


def build_app(effects, hold, model_url, repo, check):
    """Each tool call is noted in `effects`, as its tool, its argument and its idempotency key."""
    app = App()
    app.repo("shop", repo, checks=[check], sandbox=False)
    tools = ["work", "hold", "pay"]
    app.role("clerk", model="openai-chat:scripted", base_url=f"{model_url}/v1", tools=tools)

    def add_tool(tool):
        @app.capability(tool)
        async def _(step: StepContext, name: str):
            effects.append([tool, name, step.idempotency_key])
            if tool == "hold":
                await hold()
            return f"{tool} gave {name}"

    for tool in tools:
        add_tool(tool)
    return app


async def fill(rt):
    async def start(id, text, **params):
        return await rt.start(source_from_text(text, "python"), params, id=id)

    for prompt in ("tool", "turn", "approval"):
        await start(prompt, SESSION, prompt=prompt)
    shared = await start("shared", SHARED_SESSION)
    await start("edit", EDIT)
    await start("review", REVIEW)
    for branch in BRANCHES:  # "first" gets the lane, and "second" waits behind it
        await start(f"land-{branch}", LAND, branch=branch)
        await asyncio.sleep(10)
    await shared.signal("next")
    await die_when_still(rt)

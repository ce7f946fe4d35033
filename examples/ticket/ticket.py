"""Take a ticket to a merged pull request."""

import json

from ripresa.program import Context, StepError

ROUNDS = 6
REPAIRABLE = ("ChecksFailed", "MergeConflict", "CIFailed", "ChangesRequested")


def run(ctx: Context):
    id, title, text = ctx.params["id"], ctx.params["title"], ctx.params["text"]
    branch, task = f"ticket-{id}", f"{title}\n\n{text}"
    prompt = task
    for _ in range(ROUNDS):
        if prompt:
            ctx.agent(repo="shop", branch=branch, role="implementer", prompt=prompt)
        review = ctx.review(repo="shop", branch=branch, role="reviewer", task=task)
        if not review["approved"]:
            prompt = repair(task, "the reviewer objects", review["findings"])
            continue
        try:
            return ctx.integrate(repo="shop", branch=branch, message=task)
        except StepError as error:
            if error.type == "SourceMoved":  # Somebody has pushed, which needs only a new review.
                prompt = ""
            elif error.type in REPAIRABLE:
                prompt = repair(task, error.message, error.data)
            else:
                raise
    raise RuntimeError(f"ticket {id} has not landed after {ROUNDS} rounds")


def repair(task, problem, details):
    return f"Repair this branch: {problem}\n\n{json.dumps(details)}\n\nIts task is: {task}"

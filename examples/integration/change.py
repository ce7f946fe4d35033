"""Make one edit on a branch, and land it."""

from ripresa.program import Context, StepError


def run(ctx: Context):
    branch, edit = ctx.params["branch"], ctx.params["edit"]
    ctx.agent({"repo": "shop", "branch": branch, **edit})
    if not ctx.check(repo="shop", branch=branch)["passed"]:
        return "fails alone"
    ctx.wait_signal("go")  # so that all ten start from the same base, and race

    try:
        ctx.integrate(repo="shop", branch=branch)
    except StepError as error:
        if error.type == "ChecksFailed":
            return "passes alone, but fails once merged"
        if error.type != "MergeConflict":
            raise
        # A role could resolve it on the same branch. A plain edit is simply made again.
        ctx.agent({"repo": "shop", "branch": f"{branch}-again", **edit})
        ctx.integrate(repo="shop", branch=f"{branch}-again")
        return f"landed after a conflict in {error.data['files'][0]}"
    return "landed"

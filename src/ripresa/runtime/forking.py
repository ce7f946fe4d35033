"""Forking a run: the copy of its history is made and tried here, and then sent as a `Start`.

The original is only read. `core/run/forking.py` decides what is copied.
"""

from functools import partial

from msgspec.structs import replace

from ripresa.client.arguments import checked, policies_of
from ripresa.client.run import Fork
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.run import generations, repair, replay
from ripresa.core.run.forking import Cut
from ripresa.core.run.report import RunInfo
from ripresa.core.run.state import RunState
from ripresa.protocol import run_options
from ripresa.protocol.artifact import Artifact
from ripresa.protocol.errors import Failure, Refused
from ripresa.protocol.instances import FINISHED
from ripresa.protocol.journal import Started, encode_log
from ripresa.protocol.messages import ForkPoint, Start
from ripresa.protocol.policy import Policy, budget_of, joined
from ripresa.protocol.sizes import TURN_CHARS
from ripresa.runtime.asking import ask
from ripresa.runtime.local import Local, handles
from ripresa.runtime.runs import in_trial_guest
from ripresa.runtime.starting import new_identity
from ripresa.runtime.waiting import info_of, run_key
from ripresa.worker import logs
from ripresa.worker.worker import Worker

_LONGEST_NUMBER = 18


@handles(Fork)
async def fork(local: Local, request: Fork, id: str) -> RunInfo:
    worker, programs = local.worker, local.programs
    new_id, seed = new_identity(worker, request.id)
    step = _step_of(request.step)
    program = None if request.program is None else programs.named(request.program)
    artifact, published_under = (
        (None, ()) if program is None else await programs.bound(worker, program)
    )
    asked_for = program if isinstance(program, str) else artifact.hash if artifact else ""
    if request.id is not None and await _is_repeat(worker, new_id, id, step, asked_for):
        return await info_of(worker, new_id)

    log = await logs.whole(worker.store, run_key(id))
    cut = Cut(id, log, step)
    if not request.keep_approvals:
        cut.require_no_approval()
    loaded = replay.load(id, log)
    assert loaded is not None
    original = loaded[0]
    artifact = artifact or await worker.artifacts.get(original.source)
    narrower = (*published_under, *policies_of(request.policy))
    policies = joined(cut.started.policies, programs.policies, narrower)
    await programs.admitted(worker, artifact, "durable", policies)
    await _require_own_children(worker, cut, artifact, policies)

    is_named = isinstance(program, str)
    start = Start(
        asked_for.partition("@")[0] if is_named else cut.started.workflow,
        cut.started.params,
        seed,
        source=artifact.hash,
        published=is_named or cut.started.published,
        restores=worker.state.restores.times,
        not_before=cut.started.not_before,  # It is past, and is the first time that the code saw.
        file="" if program else cut.started.file,
        forked_from=ForkPoint(id, cut.step.step, cut.step.key, asked_for),
        **run_options.stored(replace(cut.started.options, policies=policies)),
    )
    history = await _history(local, new_id, cut, original, start, artifact)
    await worker.artifacts.keep(artifact)
    if program is not None:
        await local.deployer.provide_for(artifact, program)
    await ask(worker, run_key(new_id), replace(start, history=history), new=request.id is None)
    return await info_of(worker, new_id)


def _step_of(given: int | str) -> int | str:
    """No key is made of digits alone, so such text is a number."""
    if isinstance(given, str):
        return int(given) if given.isdecimal() and len(given) <= _LONGEST_NUMBER else given
    return checked(given, int)


async def _is_repeat(worker: Worker, new_id: str, id: str, step: int | str, program: str) -> bool:
    """Whether this very fork exists. The original may since have moved on, or been deleted."""
    async for _, entry in logs.entries(worker.store, run_key(new_id)):
        started = entry.records[0]
        point = started.forked_from if isinstance(started, Started) else None
        if (
            point
            and (point.run, point.program) == (id, program)
            and step in (point.step, point.key)
        ):
            return True
        raise Refused(f"run {new_id} exists, and is not this fork; choose another id")
    return False


async def _require_own_children(
    worker: Worker, cut: Cut, artifact: Artifact, policies: tuple[Policy, ...]
) -> None:
    """A detached child stays the original's. The fork may wait for it, but must not disturb it."""
    uses = {"join", "signal", "cancel"}.intersection(artifact.manifest.operations)
    children = cut.unjoined_children() if uses else []
    found = await worker.store.get(list(map(run_key, children)), worker.clock()) if children else []
    heads = {each.key: each.head for each in found}
    for child in children:
        head = heads.get(run_key(child))
        if head is None:
            problem = "has been deleted"
        elif any(policy.untrusted for policy in policies):
            problem = "is outside the tree of the fork, whose code is untrusted"
        elif uses != {"join"} and head.status not in FINISHED:
            problem = "is unfinished, and the fork could signal or cancel it"
        else:
            continue
        raise cut.refusal(
            f"its detached child {child} {problem}; fork from the step that spawned it"
        )


async def _history(
    local: Local, id: str, cut: Cut, original: RunState, start: Start, artifact: Artifact
) -> bytes:
    """The journal that the fork begins with, once the program is known to replay it."""
    worker, policies = local.worker, start.policies
    # The earlier interfaces stay, since the steps that are copied were written for them.
    interfaces = {*original.interfaces, await worker.interfaces.keep(artifact.manifest)} - {""}
    started = replace(
        generations.first_record(
            start, artifact.hash, policies, tuple(sorted(interfaces)), artifact.versions
        ),
        passes_params=cut.started.passes_params,
    )
    if artifact.hash != cut.started.source and artifact.params.is_typed and started.passes_params:
        await local.params.check(worker.guests, artifact, start.params, True)
    tree = cut.state.tree if budget_of(policies) else ""
    of_tree = Tree(tree, await logs.whole(worker.store, tree)).spent if tree else {}
    log = cut.log(started, cut.spent(of_tree), worker.clock())
    history = encode_log(log)
    if len(history) > TURN_CHARS:
        raise cut.refusal(
            f"the history before it has {len(history):,} bytes, and a fork copies at most"
            f" {TURN_CHARS:,}"
        )
    outcome = await in_trial_guest(worker, artifact, partial(repair.trial, id, log))
    if isinstance(outcome, Failure):
        why = replay.explained(outcome, original, artifact.versions)
        raise cut.refusal(f"the program does not replay the history before it: {why}")
    return history

"""Runs a program in its real engine, and decides whether what it did is a path of a topology."""

import json
import random
import re
from importlib import import_module
from math import inf
from typing import NamedTuple

from msgspec import Struct

from ripresa.protocol import views
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Abandon, Begin, Completion, Raise, Request, Return
from ripresa.protocol.limits import DEFAULT_LIMITS
from ripresa.protocol.operations import OPERATIONS

OK, RAISED, STALLED = ("ok", None), ("raise", None), ("stalled", None)
# The guest's own deadline for the tasks that a run leaves behind. No program asks for it.
CLEAN_UP_TIMER = "asyncio/sleep"


class Taken(Struct):
    """A step of a run. Times count events."""

    request: Request
    sites: set  # the ids of the call sites that it may come from
    start: int
    end: float = inf
    failed: bool = False

    @property
    def tag(self):
        found = re.search(r'"(t0[.\d]*)"', self.request.input)
        return found and found[1]


class Trace(NamedTuple):
    steps: list
    returned: bool
    cancels: bool


def engine_of(artifact):
    module = import_module(f"ripresa.guests.{artifact.source.language}.engine")
    return module.Engine(artifact.code, DEFAULT_LIMITS, excuse_run=lambda: None)


def sites_of(request, sites):
    """A step is tied to its site as the console does it: by line, operation and target."""
    target = json.loads(request.input).get(next(iter(OPERATIONS[request.op].targets), None))
    on_line = [s for s in sites if (f"{s.file}:{s.line}", s.op) == (request.place, request.op)]
    return {s.id for s in on_line if s.target == target} or {s.id for s in on_line}


def trace_of(engine, sites, seed):
    """Pending steps end in a random order, and some of them fail."""
    chance, execution = random.Random(seed), engine.open()
    coins = [chance.random() < 0.45 for _ in range(40)]
    event = Begin("r-1", json.dumps(coins), "seed", 100.0, False)
    steps, pending, clock, cancels = [], {}, 0, False
    while True:
        for command in execution.feed(event):
            clock += 1
            if isinstance(command, Request):
                pending[command.key] = Taken(command, sites_of(command, sites), clock)
                steps.append(pending[command.key])
            elif isinstance(command, Abandon) and command.key in pending:
                step = pending.pop(command.key)
                step.end, step.failed, cancels = clock, True, True
            elif isinstance(command, Return | Raise):
                execution.close()
                steps = [step for step in steps if CLEAN_UP_TIMER not in step.request.key]
                return Trace(steps, isinstance(command, Return), cancels)
        step = pending.pop(chance.choice(list(pending)))
        step.end = clock = clock + 1
        step.failed = bool(step.tag) and chance.random() < 0.08
        error = Failure("StepError", "Boom", "it broke") if step.failed else None
        event = Completion(step.request.key, 100.0, "null", error)


def flagged_sites(topology):
    regions = [node for node in views.nodes_of(topology) if isinstance(node, views.Opaque)]
    inside = views.Function("", 1, 1, "", tuple(regions))
    nodes = views.nodes_of(views.Topology((inside, *topology.functions), ()))
    return {node.site for node in nodes if isinstance(node, views.StepNode)}


class State(NamedTuple):
    """Of one branch."""

    used: frozenset = frozenset()  # the steps that any branch has accounted for
    clock: float = 0
    parent: str = ""
    tag: str | None = None  # known from its first step
    outcome: tuple = OK
    started: frozenset = frozenset()  # (fork, clock, outcome) of what it has yet to join


def is_path(topology, trace):
    """Stricter than the topology's own rule: only a failed step or a `raise` can raise."""
    matcher = _Matcher(topology, trace)
    ends = matcher.function(topology.functions[0].name, State())
    return any(
        len(end.used) == len(matcher.steps) and (end.outcome == OK or not trace.returned)
        for end in ends
    )


class _Matcher:
    """Each method gives all the states in which a node can end, from one in which it starts."""

    def __init__(self, topology, trace):
        flagged = flagged_sites(topology)
        self.steps = [step for step in trace.steps if step.sites.isdisjoint(flagged)]
        self.sites, self.tags = [s.sites for s in self.steps], [s.tag or "?" for s in self.steps]
        self.firsts = {}  # the first step of each branch, by its parent
        self.families = {}
        for tag in sorted(set(self.tags), key=lambda each: (len(each), each)):  # as they were made
            family = [i for i, each in enumerate(self.tags) if f"{each}.".startswith(f"{tag}.")]
            self.families[tag] = family
            self.firsts.setdefault(tag.rpartition(".")[0], []).append(self.tags.index(tag))
        self.cancels = trace.cancels
        self.functions = {function.name: function.body for function in topology.functions}
        self.joined = views.joined_forks(views.nodes_of(topology))

    def body(self, body, *starts):
        states = set(starts)
        for node in body:
            method = getattr(self, f"on_{type(node).__name__.lower()}")
            states = {n for s in states for n in (method(node, s) if s.outcome == OK else [s])}
        own = {node.id for node in body if isinstance(node, views.Fork)}
        return {
            s._replace(
                started=frozenset(x for x in s.started if s.outcome == OK or x[0] not in own)
            )
            for s in states
        }

    def function(self, name, state):
        return _caught(self.body(self.functions[name], state), ("return", None))

    def on_helper(self, node, state):
        return self.function(node.function, state)

    def unused(self, state, tag):
        """The steps left of this branch and of its descendants."""
        return [index for index in self.families.get(tag, ()) if index not in state.used]

    def on_stepnode(self, node, state):
        # A branch is matched whole when it starts, so its descendants' steps are all used by now.
        if state.tag:
            index = next(iter(self.unused(state, state.tag)), None)
        else:
            children = (i for i in self.firsts.get(state.parent, ()) if i not in state.used)
            index = next((i for i in children if node.site in self.sites[i]), None)
        if index is not None and node.site in self.sites[index]:
            step = self.steps[index]
            if step.start > state.clock and state.tag in (None, step.tag):
                outcome = STALLED if step.end == inf else RAISED if step.failed else OK
                used = state.used | {index}
                yield state._replace(used=used, clock=step.end, tag=step.tag, outcome=outcome)
        if self.cancels and OPERATIONS[getattr(node, "op", "lock")].parks:
            yield state._replace(outcome=RAISED)  # a branch that has lost may not wait
        if index is None:
            yield state._replace(outcome=STALLED, clock=inf)

    def on_section(self, node, state):
        return self.body(node.body, *self.on_stepnode(node, state))

    def on_opaque(self, node, state):
        return [state]

    def on_exit(self, node, state):
        return [state._replace(outcome=(node.how, node.target))]

    def on_block(self, node, state):
        return _caught(self.body(node.body, state), ("break", node.id), ("return", node.id))

    def on_decision(self, node, state):
        states, ends = {state}, set()
        for arm in node.arms:
            states = self.body(arm.test, *states)
            ends |= self.body(arm.body, *states)
        return ends if any(arm.condition is None for arm in node.arms) else ends | states

    def on_loop(self, node, state):
        seen, tops, ends = set(), {state}, set()
        while tops := tops - seen:
            seen |= tops
            tested = self.body(node.test, *tops)
            ends |= self.body(node.otherwise, *tested)
            passed = _caught(self.body(node.body, *tested), ("continue", node.id))
            tops = self.body(node.update, *passed)
        return _caught(ends, ("break", node.id))

    def on_try(self, node, state):
        ends = set()
        for end in self.body(node.body, state):
            if end.outcome != RAISED:
                ends |= self.body(node.otherwise, end)
                continue
            for arm in node.handlers:
                ends |= self.body(arm.body, end._replace(outcome=OK))
            ends |= {end} if self.cancels or not node.handlers else set()
        for end in ends:
            lasts = [end] if end.outcome == STALLED else [end._replace(outcome=OK)]
            for last in self.body(node.finalizer, *lasts):
                yield last._replace(outcome=end.outcome) if last.outcome == OK else last

    def branch(self, branch, state, ways):
        """A way is the steps used so far, with the clock and outcome of each branch."""
        return {
            (end.used, results | {(end.clock, end.outcome)})
            for used, results in ways
            for end in self.body(branch.body, State(used, state.clock, state.tag or state.parent))
            if not self.unused(end, end.tag)
        }

    def on_fork(self, node, state):
        ways = {(state.used, frozenset())}
        for branch in node.branches:
            ways = new = self.branch(branch, state, ways)
            while branch.over and (new := self.branch(branch, state, new) - ways):
                ways = ways | new
        for used, results in ways:
            now = state._replace(used=used)
            if node.join:
                yield from self.waited(now, results, node.join, node.settles)
            else:
                mine = {(node.id, *result) for result in results if node.id in self.joined}
                yield now._replace(started=state.started | mine)

    def on_join(self, node, state):
        mine = {each for each in state.started if each[0] in node.forks}
        results = [each[1:] for each in mine]
        return self.waited(state._replace(started=state.started - mine), results, "all", False)

    def waited(self, state, results, join, settles):
        if self.cancels:
            yield state._replace(outcome=RAISED)
        if join == "first":
            ends = results
        else:
            ends = [result for result in results if result[1] == RAISED and not settles]
            last = max([state.clock, *(clock for clock, _ in results)])
            ends = ends or [(last, STALLED if last == inf else OK)]
        for clock, outcome in ends:
            yield state._replace(clock=max(clock, state.clock), outcome=outcome)


def _caught(states, *outcomes):
    return {s._replace(outcome=OK) if s.outcome in outcomes else s for s in states}

"""A queue's turns, taken by hand: who gets the next permit, and what that costs."""

import random
from collections import Counter

import pytest
from msgspec import msgpack
from support.turns import ByHand

from ripresa.core.checkpoint.permits import Permits
from ripresa.core.turn import CallOptions
from ripresa.protocol.journal import Cell, Entry, Stored
from ripresa.protocol.messages import Acquire, Address, Quota, Release, Use


def per_tenant(total=None, total_rate=None, **each):
    return Quota(total, total_rate, 10.0, "tenant", Quota(**each))


class Limited(ByHand):
    def __init__(self, quota):
        super().__init__("queue/capability/work")
        self.deploy(quota)

    def deploy(self, quota):
        self.quota = quota
        self.host.handlers["work"] = CallOptions(quota=quota)

    def request(self, holder, tenant=None, **fields):
        labels = {} if tenant is None else {"tenant": tenant}
        to = Address(f"run/{holder}", holder)
        return Acquire(holder, self.quota or Quota(1), labels=labels, reply_to=to, **fields)

    def grants(self, *mail):
        turn = self.take(*mail)
        if self.instance.head is None:  # A store deletes the log too.
            self.host.log = []
        return [reply.token for _, reply in turn.sends]

    def drain(self, holder, reload=False):
        """Release one permit after another, and give the order in which they were granted."""
        order = []
        while granted := self.grants(Release(holder)):
            (holder,) = granted
            order.append(holder)
            if reload:
                self.crash()
        return order


def test_a_worker_without_the_capability_leaves_a_disputed_limit_to_one_that_has_it():
    queue = Limited(Quota(5))
    assert queue.grants(queue.request("a")) == ["a"]
    queue.quota = Quota(1)
    del queue.host.handlers["work"]
    assert queue.grants(queue.request("b")) == []
    assert (queue.instance.head.needs, queue.instance.wake_at) == ("work", queue.now)
    queue.deploy(Quota(2))
    assert queue.grants() == ["b"]
    assert queue.instance.head.needs == ""


def test_a_holder_that_asks_again_within_the_period_takes_no_allowance_for_good():
    queue = Limited(per_tenant(rate=2, period_seconds=10.0))
    for _ in range(2):
        assert queue.grants(queue.request("again", "a")) == ["again"]
        queue.take(Use("again"), Release("again"))
    queue.now += 11
    assert queue.grants(queue.request("x", "a"), queue.request("y", "a")) == ["x", "y"]


@pytest.mark.parametrize("reload", [False, True])
def test_priority_goes_first_and_equal_groups_take_turns(reload):
    queue = Limited(Quota(1))
    assert queue.grants(queue.request("first")) == ["first"]
    queue.take(
        queue.request("late", priority=-1),
        *(queue.request(f"a{n}", group="a") for n in range(4)),
        *(queue.request(f"b{n}", group="b") for n in range(2)),
        queue.request("urgent", group="a", priority=5),
    )
    assert queue.drain("first", reload) == ["urgent", "a0", "b0", "a1", "b1", "a2", "a3", "late"]
    assert queue.instance.head is None


def test_a_full_tenant_holds_nobody_up_and_the_total_binds_all():
    queue = Limited(per_tenant(total=3, concurrency=2))
    assert queue.grants(*(queue.request(f"a{n}", "a", priority=1) for n in range(4))) == [
        "a0",
        "a1",
    ]
    assert queue.grants(queue.request("b0", "b"), queue.request("b1", "b")) == ["b0"]
    assert queue.grants(Release("b0")) == ["b1"]
    assert queue.grants(Release("a0")) == ["a2"]


def test_runs_without_the_label_share_one_allowance():
    queue = Limited(per_tenant(concurrency=1))
    assert queue.grants(queue.request("x"), queue.request("y"), queue.request("a", "a")) == [
        "x",
        "a",
    ]


def test_each_rate_has_its_own_period():
    queue = Limited(per_tenant(total_rate=3, rate=1, period_seconds=1.0))
    asked = [queue.request(f"{tenant}{n}", tenant) for n in range(2) for tenant in "ab"]
    assert queue.grants(*asked) == ["a0", "b0"]
    assert queue.grants(Use("a0"), Use("b0"), Release("a0"), Release("b0")) == []
    queue.now = queue.instance.wake_at
    assert (queue.now, queue.grants()) == (1001.0, ["a1"])
    queue.now = queue.instance.wake_at
    assert (queue.now, queue.grants()) == (1010.0, ["b1"])


def test_a_deploy_that_adds_or_removes_per_binds_holders_and_backlog():
    queue = Limited(Quota(2))
    asked = [queue.request(f"{tenant}{n}", tenant) for tenant in "ab" for n in range(4)]
    assert queue.grants(*asked) == ["a0", "a1"]
    queue.deploy(per_tenant(concurrency=2))
    queue.crash()
    assert queue.grants() == ["b0", "b1"]
    queue.deploy(Quota(label="region", each=Quota(4)))
    assert queue.grants() == []
    assert queue.grants(Release("b0")) == ["a2"]
    queue.deploy(Quota(3))
    assert queue.grants(Release("a0")) == []
    assert queue.grants(Release("a1")) == ["a3"]


def test_a_rate_does_not_start_anew_when_per_is_added():
    queue = Limited(Quota(rate=1, period_seconds=60))
    asked = [queue.request("a0", "a"), queue.request("a1", "a"), queue.request("b0", "b")]
    assert queue.grants(*asked) == ["a0"]
    queue.take(Use("a0"), Release("a0"))
    queue.deploy(per_tenant(rate=1, period_seconds=60))
    assert queue.grants() == ["b0"]
    queue.now = 1059
    assert queue.grants() == []
    queue.now = queue.instance.wake_at
    assert (queue.now, queue.grants()) == (1060, ["a1"])


def test_a_queue_in_the_form_of_the_first_release_goes_on():
    def waiting(holder):
        quota = {"concurrency": 1, "rate": 2, "period_seconds": 5.0}
        asked = {"type": "acquire", "holder": holder, "quota": quota, "reply_to": ["run/r", holder]}
        return Cell("waiting", holder, msgpack.encode(asked))

    cells = [
        Cell("holders", "held", msgpack.encode("run/r")),
        Cell("cooling", "held", msgpack.encode(1004.0)),
        waiting("one"),
        waiting("two"),
    ]
    queue = Limited(Quota(1, 2, 5.0))
    queue.host.log = [Entry(1, 999.0, [Stored(999.0, cells)])]
    queue.crash()
    assert queue.grants() == []
    assert queue.grants(Release("held")) == ["one"]
    assert queue.grants(Use("one"), Release("one")) == []
    queue.now = queue.instance.wake_at
    assert (queue.now, queue.grants()) == (1004.0, ["two"])


def test_idle_tenants_leave_nothing_behind():
    queue = Limited(per_tenant(concurrency=1, rate=5))
    queue.take(queue.request("stays", "s"))
    for batch in range(10):
        names = [f"t{batch}.{n}" for n in range(300)]
        assert len(queue.grants(*(queue.request(name, name) for name in names))) == 300
        queue.take(*map(Use, names), *map(Release, names))
        queue.wake()
    cells = [cell for table in queue.instance._tables for cell in table.cells()]
    assert {cell.key for cell in cells} == {"", "stays"}
    queue.take(Release("stays"))
    assert queue.instance.head is None


def test_a_grant_costs_the_same_behind_any_backlog(monkeypatch):
    looks = []
    has_room = Permits.share_has_room
    monkeypatch.setattr(Permits, "share_has_room", lambda *a: looks.append(1) or has_room(*a))

    def cost(tenants):
        queue = Limited(per_tenant(concurrency=1))
        queue.take(*(queue.request(f"{t}.{n}", str(t)) for t in range(tenants) for n in range(2)))
        queue.take(*(queue.request(f"more{n}", "0", priority=n + 1) for n in range(tenants)))
        looks.clear()
        holder, cells = "0.0", 0
        for _ in range(8):
            turn = queue.take(Release(holder))
            holder, cells = turn.sends[0][1].token, cells + len(turn.records[0].cells)
        return len(looks), cells

    assert cost(900) == cost(10)


@pytest.mark.parametrize("seed", range(5))
def test_no_limit_is_exceeded_and_nobody_waits_without_need(seed):
    rng, queue = random.Random(seed), Limited(per_tenant(total=4, concurrency=2))
    waiting, holding = {}, {}
    for number in range(300):
        mail = []
        if rng.random() < 0.55:
            holder, tenant, priority = f"h{number}", rng.choice("aaabcd"), rng.randrange(3)
            mail = [queue.request(holder, tenant, priority=priority, group=rng.choice("xy"))]
            waiting[holder] = (tenant, priority)
        elif leaving := rng.choice([holding, holding, waiting]):
            holder = rng.choice(list(leaving))
            mail = [Release(holder)]
            del leaving[holder]
        if rng.random() < 0.03:
            queue.deploy(per_tenant(total=rng.randint(2, 6), concurrency=rng.randint(1, 3)))
        if rng.random() < 0.03:
            queue.crash()

        def could_go():
            if len(holding) >= queue.quota.concurrency:
                return {}
            held, most = Counter(t for t, _ in holding.values()), queue.quota.each.concurrency
            return {h: priority for h, (t, priority) in waiting.items() if held[t] < most}

        for holder in queue.grants(*mail):
            assert could_go()[holder] == max(could_go().values())
            holding[holder] = waiting.pop(holder)
        assert not could_go()

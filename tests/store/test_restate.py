"""What is particular to the store on Restate."""

import asyncio
import random
import signal
import subprocess
import sys
import time
from collections import defaultdict
from itertools import count
from unittest.mock import patch

import aiohttp
import pytest
from support.restate_stores import http, in_loop, opened, rows, until_no_state, whole_log

from ripresa.protocol.errors import Unreachable
from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit, Query
from ripresa.store.locations import open_store
from ripresa.store.restate import wire
from ripresa.store.restate.blobs import Uploads
from ripresa.store.restate.cluster import Rejected
from ripresa.store.restate.location import parse
from ripresa.store.restate.shard.draft import Draft
from ripresa.store.restate.shard.index import Index
from ripresa.store.restate.shard.turn import Turn
from ripresa.testing import conformance
from services.base import free_ports
from services.restate import Restate

HEAD = Head("w", "running", "replay", 1.0, 1.0)
# A key on each shard.
KEYS = list({wire.shard_of(key): key for key in (f"run/{n}" for n in range(50))}.values())

# Serves the store, and prints each version of run/r as it is acknowledged.
WRITER = """
import asyncio, itertools, sys
from ripresa.protocol.instances import Head
from ripresa.store.contract import Commit
from ripresa.store.locations import open_store

async def main():
    store = await open_store(sys.argv[1])
    await store.renew("writer", store.now())
    head = Head("w", "running", "replay", 1.0, 1.0)
    for at in itertools.count():
        mail = [(key, b"%d" % at) for key in sys.argv[2:] if at % 10 == 0]
        commit = Commit("run/r", at, at + 1, head, [b"%d" % at], sends=mail, holder="writer")
        assert await store.commit([commit]) == [True]
        print(at + 1, flush=True)

asyncio.run(main())
"""


@pytest.fixture
def url(restate):
    return restate.new_store()


async def mail(store, key):
    return [data for _, data in (await store.inbox(key)).rows]


# The checks that this store does not pass yet.
NOT_YET = {
    "an_unread_message_needs_a_turn_whatever_is_committed",
    "a_limit_bounds_only_what_is_newly_held",
    "a_higher_priority_is_claimed_first",
    "groups_take_turns_and_the_longest_waiting_goes_first",
    "work_under_way_passes_the_backlog_and_mail_does_not",
    "a_worker_claims_only_what_it_offers",
    "live_workers_are_listed",
    "live_workers_of_other_connections_are_listed",
    "a_search_finds_the_latest_labels",
    "a_dump_has_everything_but_the_workers",
    "a_dump_is_of_one_moment_and_holds_up_no_writer",
    "what_is_loaded_lasts_and_goes_on",
    "a_load_that_fails_leaves_the_store_empty",
    "a_store_that_is_not_empty_refuses_a_load",
}


@pytest.mark.parametrize("check", conformance.CHECKS + conformance.SHARING_CHECKS)
def test_conformance(check, url):
    if check.__name__ in NOT_YET:
        pytest.xfail("the store has not caught up with the contract")
    stores = []

    async def open():
        stores.append(await open_store(url))
        return stores[-1]

    conformance.verify(check, conformance.Backend(open, sabotage=lambda: stores[0].close()))


def test_an_index_is_a_sorted_set_at_any_depth():
    state, model, chance, ids = defaultdict(bytes), set(), random.Random(1), count(1)
    for share_of_adds in [0.9] * 12 + [0.0] * 14:
        draft = Draft(state.__getitem__)
        index = Index(draft, "i", lambda: next(ids))
        adds = {chance.random() for _ in range(int(1000 * share_of_adds))}
        removals = chance.sample(sorted(model), min(len(model), 1000 - len(adds)))
        for number in adds:
            index.add([number])
        for number in removals:
            index.remove([number])
        model = (model | adds).difference(removals)
        state |= draft.writes()
        bound, entries = [chance.random()], [[number] for number in sorted(model)]
        assert list(index.ascending(bound)) == [it for it in entries if it >= bound]
        assert list(index.descending(bound)) == [it for it in entries[::-1] if it < bound]
    assert [name for name in state if state[name]] == ["i/0"]


@in_loop
async def test_a_search_pages_through_all_shards_and_finds_a_rare_match(url):
    heads = {
        f"run/{n}": Head("rare" if n == 7 else "w", "waiting", "replay", float(n), 0.0)
        for n in range(1500)
    }
    async with opened(url) as store:
        await store.commit([Commit(key, ABSENT, 1, head) for key, head in heads.items()])
        rare = await store.search(Query(kind="run", name="rare"), 0)
        newest = await store.search(Query(kind="run", limit=1200), 0)
    assert [each.key for each in rare] == ["run/7"]
    assert [each.key for each in newest] == list(heads)[::-1][:1200]


@in_loop
async def test_whoever_sees_a_commit_finds_its_mail_on_other_shards(url):
    sender, *others = KEYS

    async def write(store):
        for at in range(25):
            sends = [(key, b"") for key in others]
            await store.commit([Commit(sender, at, at + 1, HEAD, sends=sends)])

    async with opened(url, url) as (reader, writer):
        writing, version = asyncio.create_task(write(writer)), 0
        while version < 25:
            version = sum(each.version for each in await reader.get([sender], 0))
            assert len(await mail(reader, others[version % 3])) >= version
        await writing


def test_mail_too_large_for_one_send_arrives_in_order_and_counts_once_it_is_whole():
    def take(state, shard, request):
        outcome, reply = Turn(shard, Draft(state.__getitem__), 0.0, "").take(request)
        state |= outcome.writes
        return [data for _, data, _ in outcome.sends], reply

    key, state = KEYS[0], defaultdict(bytes)
    to, source = wire.shard_of(key), wire.shard_of(KEYS[1])
    letters = [(key, b"%10000d" % n) for n in range(1000)]
    sends, _ = take(defaultdict(bytes), source, wire.Request([wire.Post(letters)]))
    assert max(map(len, sends)) < 5 << 20
    pieces = [wire.decode_request(each) for each in sends]
    assert [letter for each in pieces for letter in each.changes[0].mail] == letters
    replies = [take(state, to, each)[1] for each in pieces]
    assert [each.sent[to][source] - each.received[source] for each in replies] == [1, 1, 1, 0]


@in_loop
async def test_an_invocation_may_answer_while_repeats_of_its_request_end_together(url):
    replied, all_sent, calls = asyncio.Future(), asyncio.Event(), count(1)
    reply = wire.Reply([], [], [], [], {}, 0)

    def answer():
        if not replied.done():
            replied.set_result(reply)

    async def invoke(*_):
        if is_last := next(calls) == 30:
            all_sent.set()
            asyncio.get_running_loop().call_later(0.02, answer)
        await all_sent.wait()
        if not is_last:
            raise Rejected(503, b"")
        return wire.encode(reply)

    async with opened(url) as store:
        link = store._link
        with (
            patch.multiple("ripresa.store.restate.link", _STUCK_SECONDS=0, _LOOK_SECONDS=0.001),
            patch.multiple(link, _invoke=invoke, _look_after_deployment=lambda stuck: None),
        ):
            await link._send(0, wire.Request([]), replied)
    assert replied.result() == reply


@in_loop
async def test_mail_that_will_never_come_does_not_stop_the_store(url):
    """As if an operator had killed the invocation that carried it."""
    sent = [[0, 0, 0, 0], [0, 0, 5, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    async with opened(url) as store:
        await store._link.channels[2].change(wire.Parcel(0, sent, []))
        with patch("ripresa.store.restate.link._STUCK_SECONDS", 0.1):
            assert await store.get(KEYS, 0) == []


@in_loop
async def test_a_request_that_arrives_twice_applies_once(url, restate):
    request = wire.Request([wire.Post([("run/r", b"once")])], [], "someone", 1, time.time())
    path = f"{parse(url).ingresses[0]}/{parse(url).service}/{wire.shard_of('run/r')}/take"
    async with opened(url) as store:
        for _ in range(2):
            assert wire.decode_reply(await http("POST", path, data=wire.encode(request))).applied
        with pytest.raises(aiohttp.ClientResponseError, match="400"):
            await http("POST", path, data=b"not a request")
        assert await mail(store, "run/r") == [b"once"]


@in_loop
async def test_large_values_come_back_and_leave_nothing_behind(url, restate):
    sender, recipient, *_ = KEYS
    large, many = random.Random(1).randbytes(40 << 20), [bytes([n]) * 5000 for n in range(200)]
    head = Head("w", "running", "replay", 1.0, 1.0, summary="s" * 100_000)
    async with opened(url) as store:
        sends = [(recipient, large[:100_000])]
        await store.commit([Commit(sender, ABSENT, 1, head, [*many, large], sends=sends)])
        assert await whole_log(store, sender) == [*many, large]
        assert (await store.get([sender], 0))[0].head == head
        ((position, message),) = (await store.inbox(recipient)).rows
        assert message == large[:100_000]
        taken = Commit(recipient, ABSENT, ABSENT, None, consumed=[position])
        assert all(await store.commit([Commit(sender, 1, ABSENT, None), taken]))
        await until_no_state(restate, url)
    assert await rows(restate, url, "sys_invocation", "id", "status = 'completed'") == []


@in_loop
async def test_an_upload_whose_commit_never_comes_is_deleted(url, restate):
    async with opened(url) as store:
        uploads = Uploads(store._link, 0)
        uploads.value(bytes(2 << 20))
        with patch("ripresa.store.restate.shard.turn._UNUSED_BLOB_SECONDS", 0.3):
            await uploads.finish()
        await until_no_state(restate, url)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
@in_loop
async def test_another_process_takes_over_with_all_that_was_acknowledged(url, restate, fault):
    command = [sys.executable, "-c", WRITER, url, *KEYS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            for _ in range(45):
                acknowledged = int(writer.stdout.readline())
            writer.send_signal(fault)
            # An operator's cancel must not undo what the interrupted invocations hold either.
            for each in await rows(restate, url, "sys_invocation", "id"):
                cancel = f"http://{restate.admins[0]}/invocations/{each['id']}/cancel"
                async with aiohttp.request("PATCH", cancel):
                    pass
            async with opened(url) as store:
                (found,) = await store.get(["run/r"], store.now())
                assert found.holder == (None if fault == signal.SIGKILL else "writer")
                written = [b"%d" % at for at in range(found.version)]
                assert await whole_log(store, "run/r") == written
                for key in KEYS:
                    assert await mail(store, key) == written[::10]
        finally:
            writer.kill()
        assert found.version >= max([acknowledged, *map(int, writer.stdout)])


@in_loop
async def test_processes_that_serve_in_turn_use_nothing_stale(url):
    """As behind a load balancer."""
    async with opened(url, url) as stores:
        for at in range(6):
            await stores[at % 2]._link._deployment.repair(stuck=True)
            for version in (2 * at, 2 * at + 1):
                commit = Commit("run/r", version, version + 1, HEAD, [b"%d" % version])
                assert await stores[version % 2].commit([commit]) == [True]
        assert await whole_log(stores[0], "run/r") == [b"%d" % n for n in range(12)]


@in_loop
async def test_processes_that_register_at_once_each_work_alone_afterwards(url):
    stores = await asyncio.gather(*(open_store(url) for _ in range(3)))
    for store in stores:
        await store.post("run/r", [b""])
        found = await mail(store, "run/r")
        await store.close()
    assert len(found) == 3


@in_loop
async def test_an_idle_worker_asks_nothing_and_is_rung_for_mail_and_timers(url):
    async def look(store):
        await store.wait_for_news()
        return await store.claim("idle", store.now(), 10)

    async with opened(url, url) as (other, idle):
        await idle.renew("idle", idle.now())
        assert await idle.claim("idle", idle.now(), 10) == []
        channels = idle._link.channels
        asked = [channel.replied_at for channel in channels]
        assert await look(idle) == []
        assert [channel.replied_at for channel in channels] == asked
        with patch("ripresa.store.restate.news._IDLE_SECONDS", 60):
            async with asyncio.timeout(10):
                await other.commit([Commit(KEYS[0], ABSENT, 1, HEAD, wake_at=other.now() + 0.8)])
                while not (keys := await look(idle)):
                    pass
                assert keys == [KEYS[0]]
                await other.post(KEYS[1], [b""])
                while KEYS[1] not in await look(idle):
                    pass


@in_loop
async def test_the_inbox_of_a_worker_that_is_gone_is_emptied(url):
    async with opened(url) as store:
        await store.renew("here", store.now())
        for worker in ("here", "gone"):
            await store.post(f"worker/{worker}", [b"reply"])
        await store.renew("here", store.now())
        assert await mail(store, "worker/here") == [b"reply"]
        assert await mail(store, "worker/gone") == []


@in_loop
async def test_deadlines_follow_the_server_s_clock(url):
    true_time = time.time
    with patch("time.time", lambda: true_time() - 500):
        async with opened(url) as store:
            assert abs(store.now() - true_time()) < 5


@in_loop
async def test_a_store_outlasts_its_server_and_skips_a_dead_node(restate, tmp_path):
    (dead,) = free_ports(1)
    with Restate(tmp_path) as server, patch.dict("os.environ", server.environment):
        async with opened(server.new_store().replace("//", f"//127.0.0.1:{dead},")) as store:
            await store.renew("a", long_ago := store.now() - 100)
            assert await store.commit([Commit("run/r", ABSENT, 1, HEAD, [b"kept"], holder="a")])
            server.kill()
            with pytest.raises(Unreachable):
                await store.renew("b", long_ago)
            server.start()
            assert await whole_log(store, "run/r") == [b"kept"]
            assert await store.claim("b", store.now(), 10) == []  # it has time to come back

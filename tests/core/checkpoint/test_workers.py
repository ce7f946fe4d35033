"""Several workers on one file, and stopping one of them."""

import threading

from support.runs import outcomes, until
from support.stateful import waits_for


def test_workers_that_come_and_go_gracefully_lose_and_double_nothing(world):
    body = """
        ctx.call("work", {"name": "begun"})
        ctx.wait_signal("go")
        for _ in range(5):
            ctx.call_entity("Account", "a", "add", {"cents": 1})
        return ctx.call("trip", {"to": ctx.run_id})[-1]
    """
    program = world.program("python", body)
    with world.client() as rt:
        hosts = [world.host(program, id=f"h{n}") for n in range(3)]
        runs = [rt.start(program) for _ in range(40)]
        world.wait_for("begun", times=43)
        until(lambda: len(rt.list(waiting_for="signal")) == 43)
        for leaver, wave in zip(hosts, (runs[:20], runs[20:]), strict=False):
            for run in wave:
                run.signal("go")
            assert leaver.stop() == 0
        assert [run.result() for run in runs] == [run.id for run in runs]
        assert rt.entity("Account", "a").state() == {"balance": 200}
    assert {effect.attempt for effect in world.effects()} == {1}


def test_a_stop_waits_for_a_running_step_and_passes_its_permit_on(world):
    program = world.program("python", 'ctx.call("single", {"name": "a", "gate": "a"})')
    with world.open(grace="20s") as rt:
        rt.start(program, id="first")
        world.wait_for("a")
        waits_for(rt.start(program, id="second"), "queue")
        threading.Timer(0.1, world.release, ["a"]).start()
    assert world.names() == ["a"]
    with world.client() as rt:
        assert outcomes(rt.get("first")) == ["completed"]
        assert rt.resume("second").wait().status == "completed"

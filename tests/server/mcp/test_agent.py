"""The official client against the real `ripresa mcp`."""

import asyncio
import json
import re
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager
from textwrap import dedent
from typing import get_args

import pytest
from jsonschema import Draft202012Validator
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from support.command_line import APP, Project

from ripresa.protocol.artifact import SourceLanguage

MORE = '''
print("noise from the app")

@app.capability("orders.get")
def get(id: str):
    """Look an order up."""
    os.write(1, b"noise with no end of line")
    return {"cents": 5, "stdin": os.read(0, 1).decode()}

import pydantic, socket, typing

class Order(pydantic.BaseModel):
    cents: int = pydantic.Field(alias="Cents")

class Line(typing.TypedDict):
    item: str

@app.capability("shapes.model")
def model() -> list[Order]: ...

@app.capability("shapes.typed")
def typed() -> Line: ...

@app.capability("shapes.odd")
def odd() -> socket.socket: ...

@app.capability
def pay(cents: int):
    return "paid"

@app.capability("vault.open")
def vault(combination: int): ...
'''

CONFIG = """
app = "app.py"

[policy]
require_approval = ["pay"]

[server.expose]
capabilities = ["double", "explode", "hold", "pay", "greeter", "orders.*"]
entities = ["Counter"]
workflows = ["gate"]
signals = ["go"]
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write("app.py", APP + MORE)
    project.write("ripresa.toml", CONFIG)
    yield project
    project.close()


class Agent:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, refused=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == refused, result
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refusal(self, tool, **arguments):
        return (await self(tool, refused=True, **arguments))["error"]["message"]


@asynccontextmanager
async def connected(project):
    server = StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "ripresa", "mcp", str(project.folder)], cwd="/"
    )
    with open(project.folder / "stderr", "a") as errors:
        async with Client(stdio_client(server, errors)) as client:
            yield Agent(client)


def program(language, *lines):
    if language == "python":
        source = "def run(ctx):\n" + "".join(f"    {line}\n" for line in lines)
    else:
        source = "function run(ctx) {\n" + "".join(f"    {line};\n" for line in lines) + "}"
    return {"source": source, "language": language}


def as_a_person(project, command):
    """From another folder, as the command must work anywhere."""
    assert project(*shlex.split(command)[1:], cwd="/").code == 0


def test_typescript(project):
    source = "enum E { A = 2 }\nfunction run(ctx: any, n: number): number { return n * E.A }"

    async def scenario():
        async with connected(project) as agent:
            assert (await agent("run", source=source, language="typescript", params=4))[
                "result"
            ] == 8

    asyncio.run(scenario())


def test_typed_params_are_listed_and_checked(project):
    source = "def run(ctx, numbers: list[int]):\n    return sum(numbers)\n"
    assert project("publish", project.write("gate.py", source)).code == 0

    async def scenario():
        async with connected(project) as agent:
            schemas = (await agent("discover", match="gate"))["workflow_params"]
            assert schemas == {"gate": {"type": "array", "items": {"type": "integer"}}}
            given = {"source": source, "language": "python"}
            assert (await agent("run", **given, params=[1, 2]))["result"] == 3
            assert "params[1] should be" in await agent.refusal("run", **given, params=[1, "2"])

    asyncio.run(scenario())


GATE = """
class Parcel(pydantic.BaseModel):
    grams: int

@app.capability("orders.weigh")
def weigh(parcel: Parcel) -> Parcel:
    if parcel.grams < 0:
        raise ValueError("no weight") from KeyError("shelf 41")
    return Parcel(grams=parcel.grams + 1)

@app.workflow
def gate(ctx, parcel: Parcel) -> Parcel:
    return ctx.call(weigh, parcel)
"""


def test_a_workflow_of_the_app_is_spawned_and_keeps_its_traceback(project):
    project.write("app.py", APP + MORE + GATE)
    project.write("ripresa.toml", f'{CONFIG}packages = ["pydantic"]')
    spawns = program("python", 'return ctx.spawn("gate", ctx.params)') | {"profile": "durable"}

    async def scenario():
        async with connected(project) as agent:
            schemas = (await agent("discover", match="gate"))["workflow_params"]
            assert schemas["gate"]["required"] == ["grams"]
            assert (await agent("discover"))["packages"] == ["pydantic"]
            assert (await agent("run", **spawns, params={"grams": 2}))["result"] == {"grams": 3}
            for grams, problem in (("2", "params.grams should be"), (-1, "no weight")):
                answer = await agent.client.call_tool("run", spawns | {"params": {"grams": grams}})
                assert problem in str(answer) and "shelf 41" not in str(answer)

    asyncio.run(scenario())


def test_a_misspelt_workflow_is_refused_without_naming_a_hidden_one(project):
    project.write("ripresa.toml", CONFIG.replace('["gate"]', '["gat*"]'))
    for name in ("gate", "late"):
        project.write(f"{name}.py", "def run(ctx): return 1")
        assert project("publish", f"{name}.py").code == 0

    async def scenario():
        async with connected(project) as agent:

            async def check(name):
                spawns = program("python", f"return ctx.spawn({name!r})")
                return await agent("check", **spawns, profile="durable")

            assert (await check("gate"))["ok"] and (await check("gate@1"))["ok"]
            (slip,) = (await check("gatte"))["diagnostics"]
            assert (slip["code"], slip["fix"]) == ("unknown-workflow", "did you mean 'gate'?")
            for name in ("late", "latte"):
                assert [each["code"] for each in (await check(name))["diagnostics"]] == ["policy"]

    asyncio.run(scenario())


def test_discovery(project):
    async def scenario():
        async with connected(project) as agent:
            tools = (await agent.client.list_tools()).tools
            assert " ".join(t.name for t in tools) == "discover check run follow signal cancel"
            for tool in tools:
                Draft202012Validator.check_schema(tool.input_schema)
                assert tool.description and tool.input_schema["additionalProperties"] is False

            found = await agent("discover")
            offered = {each["name"]: each for each in found["capabilities"]}
            assert list(offered) == ["double", "explode", "greeter", "hold", "orders.get", "pay"]
            assert offered["orders.get"]["description"] == "Look an order up."
            assert offered["double"]["args"]["properties"]["n"]["type"] == "integer"
            assert offered["greeter"]["args"]["required"] == ["name"]
            assert offered["pay"]["needs_approval"] and found["signals"] == ["go"]
            assert [op["name"] for op in found["entities"][0]["operations"]] == ["add", "divide"]
            some = await agent("discover", match="orders.*")
            assert some == {"capabilities": [offered["orders.get"]], "entities": []}
            assert "def run(ctx)" in found["guide"] and "function run(ctx)" in found["guide"]

    asyncio.run(scenario())


@pytest.mark.parametrize("language", get_args(SourceLanguage))
def test_signatures_and_the_examples_of_the_guide(project, language):
    async def scenario():
        async with connected(project) as agent:

            async def discover(**more):
                result = await agent.client.call_tool("discover", {"language": language, **more})
                return result.content[0].text

            text = (await discover()).replace("'", '"')
            assert 'ctx.call("orders.get", {' in text and "vault" not in text
            assert 'ctx.call_entity("Counter", key, "add", {' in text
            assert re.search(r'approve each call.*\nctx.call\("pay"', text)
            if language == "python":
                assert set(text.split()) >= {"json", "urllib.parse", "asyncio"}
                assert "pydantic" not in text.split()  # It is not exposed.
            else:
                assert "structuredClone" in text.split() and "WeakRef" not in text
                assert "no Intl, toLocaleString" in text
                assert ("namespace" in text) == (language == "typescript")
            examples = [dedent(each) for each in text.split("\n\n") if " run(ctx)" in each]
            runs = [
                await agent("run", source=each, language=language, params={"ids": ["a", "b"]})
                for each in examples[1:]
            ]
            assert [run["result"] for run in runs] == [10, 10, ["InvalidArguments"]]

            some = await discover(match="ORDERS.*, doub")
            assert some.count("ctx.call") == 2 and "run(ctx)" not in some
            assert "did you mean `double`" in await discover(match="doubel")

    asyncio.run(scenario())


def test_results_have_schemas_and_the_guide_covers_what_is_exposed(project):
    expose = '[server.expose]\ncapabilities = ["shapes.*"]\nknowledge = ["docs"]'
    project.write("ripresa.toml", f'app = "app.py"\nknowledge.docs.path = "."\n{expose}')

    async def scenario():
        async with connected(project) as agent:
            model, odd, typed = (await agent("discover", match="shapes"))["capabilities"]
            assert list(model["returns"]["$defs"]["Order"]["properties"]) == ["cents"]
            assert typed["returns"]["$defs"]["Line"]["required"] == ["item"]
            assert "returns" not in odd
            guide = (await agent("discover", match=None))["guide"]
            assert "ctx.knowledge" in guide and "ctx.integrate" not in guide

    asyncio.run(scenario())


def test_an_early_failure_and_a_misnamed_signal_are_shown(project):
    code = program(
        "python",
        'ctx.parallel([lambda: ctx.call("explode")], settle=True)',
        "for n in range(30): ctx.sleep(0)",
        'ctx.wait_signal("go")',
    )

    async def scenario():
        async with connected(project) as agent:
            run = await agent("run", **code, profile="durable")
            (failed,) = run["other_failed_steps"]
            assert (failed["input"]["name"], failed["error"]["message"]) == ("explode", "boom")
            assert (await agent("signal", id=run["id"], name="og"))["unread_signals"] == ["og"]

    asyncio.run(scenario())


def test_nothing_is_exposed_by_default(project):
    project.write("ripresa.toml", 'app = "app.py"')

    async def scenario():
        async with connected(project) as agent:
            found = await agent("discover")
            assert (found["capabilities"], found["entities"], found["signals"]) == ([], [], ["*"])
            assert "server.expose" in found["note"]
            await agent.refusal("run", **program("python", 'ctx.call("double", {"n": 1})'))
            assert (await agent("run", **program("python", "return 1")))["result"] == 1

    asyncio.run(scenario())


def test_a_transient_run_with_noisy_capabilities(project, language):
    code = program(
        language,
        'ctx.log("hello")',
        'ctx.call("double", {"n": ctx.call_entity("Counter", "c", "add", {"n": 2})})',
        'return [ctx.call("orders.get", {"id": "a"}), ctx.params["big"]]',
    )

    async def scenario():
        async with connected(project) as agent:
            checked = await agent("check", **code)
            assert checked["ok"] and checked["manifest"]["capabilities"] == ["double", "orders.get"]
            run = await agent("run", **code, params={"big": 2**80 + 1})
            assert run["result"] == [{"cents": 5, "stdin": ""}, 2**80 + 1]
            assert (run["logs"]["items"], run["steps"]["total"]) == (["hello"], 3)
            failed = await agent("run", **program(language, 'ctx.call("explode")'))
            assert (failed["status"], failed["error"]["message"]) == ("failed", "boom")
            return run["id"]

    assert project("show", asyncio.run(scenario()), "--json").json["tier"] == "none"
    noise = (project.folder / "stderr").read_text()
    assert all(
        f"noise {w}" in noise for w in ("from the app", "from print", "from a child", "with")
    )


def test_a_durable_run_outlives_the_server_and_waits_for_a_person(project, language):
    code = program(language, 'return [ctx.wait_signal("go"), ctx.call("pay", {"cents": 1})]')

    async def scenario():
        async with connected(project) as agent:
            run = await agent("run", **code, profile="durable", id="job")
            assert (run["id"], run["waiting_for"][0]["kind"]) == ("mcp:job", "signal")
        async with connected(project) as agent:
            again = await agent("run", **code, profile="durable", id="job")
            assert "that earlier run" in again.pop("repeat")
            assert again == run
            other = await agent.refusal("run", **code, profile="durable", id="job", params={"a": 1})
            assert "other params" in other
            run = await agent("signal", id=run["id"], name="go", payload="[1]")
            assert "a person must decide" in run["next"]
            run = await agent("signal", id=run["id"], name="approval", payload={"approved": True})
            assert run["waiting_for"][0]["kind"] == "approval"
            as_a_person(project, run["approvals"][0]["approve"])
            assert (await agent("follow", id=run["id"]))["result"] == ["[1]", "paid"]

    asyncio.run(scenario())


def test_numbers_reach_the_store_as_they_were_spelt(project):
    numbers = [1.0, 1, -0.0, 1e22, 2**53 + 1, -(10**40) - 1]
    code = program("python", 'return [ctx.params["n"], ctx.wait_signal("go")]')

    async def scenario():
        async with connected(project) as agent:
            run = await agent("run", **code, profile="durable", params={"n": numbers})
            return await agent("signal", id=run["id"], name="go", payload=numbers)

    assert repr(asyncio.run(scenario())["result"]) == repr([numbers, numbers])


def test_the_approval_of_a_child_is_shown(project):
    project.write("gate.py", 'def run(ctx):\n    ctx.wait_approval(reason="sure?")')
    assert project("publish", "gate.py").code == 0

    async def scenario():
        async with connected(project) as agent:
            assert (await agent("discover"))["workflows"] == ["gate"]
            run = await agent("run", **program("python", 'ctx.spawn("gate")'), profile="durable")
            assert "no run" in await agent.refusal("follow", id=run["waiting_for"][0]["id"])
            as_a_person(project, run["approvals"][0]["reject"])
            assert (await agent("follow", id=run["id"]))["status"] == "failed"

    asyncio.run(scenario())


def test_refusals(project, language):
    fine = program(language, "return 1")

    async def scenario():
        async with connected(project) as agent:

            async def problems(line):
                found = await agent("run", refused=True, **program(language, line))
                assert found["error"]["type"] == "InvalidProgram" and not found["ok"]
                assert all(each["fix"] and each["line"] == 2 for each in found["diagnostics"])
                return json.dumps(found["diagnostics"])

            hidden = await problems('ctx.call("vault.open", {})')
            absent = await problems('ctx.call("vault.opem", {})')
            assert hidden == absent.replace("opem", "open") and "policy does not allow" in hidden
            assert "discover" in await problems('ctx.call("orders.gte")')
            assert "integer" in await problems('ctx.call("double", {"n": "1"})')
            assert "durable" in await problems('ctx.call("pay", {"cents": 1})')
            assert "durable" in await problems('ctx.wait_signal("go")')
            assert not (await agent("check", source="def (", language=language))["ok"]

            assert "did you mean `wait_approval`" in await problems("ctx.waitApproval()")
            assert "goes in `args`" in await problems('ctx.call("double", {"n": 1}, {"n": 1})')
            if language == "python":
                assert "import StepError" in await problems("isinstance(1, (int, StepError))")
            assert "did you mean `double`" in await problems('ctx.call("doubel")')
            assert "by its name" in await problems('ctx.orders.get({"id": "a"})')
            imports = "import subprocess" if language == "python" else 'require("fs")'
            assert "this one file" in await problems(imports)
            outside = 'open("a")' if language == "python" else 'fetch("a")'
            assert "a ctx.call that `discover` lists" in await problems(outside)
            fenced = await agent("check", **fine | {"source": f"```\n{fine['source']}\n```"})
            assert "Markdown" in fenced["diagnostics"][0]["fix"]
            assert "javascript or python" in await agent.refusal("discover", language="js")
            with pytest.raises(MCPError, match=r"no tool 'approve'.*give to `run`"):
                await agent("approve", id="x")
            assert "javascript or python" in await agent.refusal("run", source="", language="js")
            assert "`policy`" in await agent.refusal("run", **fine, policy={})
            assert "wait_seconds" in await agent.refusal("run", **fine, wait_seconds=-1)
            assert "run id" in await agent.refusal("run", **fine, id="a b")
            large = {"source": " " * 2**22, "language": language}
            assert "source_bytes" in await agent.refusal("check", **large)

    asyncio.run(scenario())
    assert project("list", "--json").json == []


def test_a_failed_run_says_what_to_write_instead(project):
    cases = [
        ('ctx.call("orders.get", {"id": "a"}).cents', {}, 'order["id"]'),
        ('ctx.sleep(ctx.params["wait"])', {"wait": "1d"}, 'profile: "durable"'),
        ('ctx.params["ids"]', '{"ids": []}', "not as JSON in a string"),
    ]

    async def scenario():
        async with connected(project) as agent:
            for line, params, advice in cases:
                run = await agent("run", **program("python", f"return {line}"), params=params)
                assert run["status"] == "failed" and advice in run["next"]
            assert "`follow` it" in await agent.refusal("signal", id=run["id"], name="go")
            missing = program("python", "ctx.spawn(ctx.params)") | {"profile": "durable"}
            assert "`discover`" in (await agent("run", **missing, params="gate"))["next"]

    asyncio.run(scenario())


def test_the_operators_runs_are_out_of_reach(project):
    ids, flow = ("theirs", "mcp:theirs"), project.program('ctx.wait_signal("go")')
    for id in ids:
        assert project("run", flow, "--id", id).code == 3

    async def scenario():
        async with connected(project) as agent:
            for id in ids:
                for tool, more in [("follow", {}), ("cancel", {}), ("signal", {"name": "go"})]:
                    assert "no run" in await agent.refusal(tool, id=id, **more)
            code = program("python", 'ctx.signal("theirs", "go", 1)')
            assert "taken" in await agent.refusal("run", **code, profile="durable", id="theirs")
            assert (await agent("run", **code, profile="durable"))["error"]["type"] == "NotFound"

    asyncio.run(scenario())
    assert [project("show", id, "--json").json["status"] for id in ids] == ["waiting"] * 2


def test_a_slow_run_is_followed_and_cancelled(project, language):
    async def scenario():
        async with connected(project) as agent:
            run = await agent("run", **program(language, 'ctx.call("hold")'), wait_seconds=0)
            assert "follow" in run["next"]
            await asyncio.to_thread(project.wait_for, "entered")
            assert (await agent("follow", id=run["id"], wait_seconds=0.05))["status"] == "running"
            assert (await agent("cancel", id=run["id"]))["status"] == "cancelled"

    asyncio.run(scenario())


def test_output_is_bounded_and_can_be_paged(project):
    code = program(
        "python",
        'for n in range(100): ctx.log(str(n) + "x" * 1000); ctx.sleep(0)',
        "return list(range(20_000))",
    )

    async def scenario():
        async with connected(project) as agent:
            run = await agent("run", **code)
            assert len(json.dumps(run)) < 32_000
            assert (run["logs"]["from"], run["steps"]["total"]) == (80, 100)
            early = await agent("follow", id=run["id"], logs_from=5, steps_from=99)
            assert early["logs"]["items"][0].startswith("5x") and len(early["steps"]["items"]) == 1
            text = run["result_part"]["json"]
            while "next" in run["result_part"]:
                run = await agent("follow", id=run["id"], result_from=run["result_part"]["next"])
                text += run["result_part"]["json"]
            assert json.loads(text) == list(range(20_000))

    asyncio.run(scenario())


def test_stdout_holds_only_the_protocol(project):
    server = project.spawn("mcp", stderr=subprocess.DEVNULL)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    run = {"name": "run", "arguments": program("python", 'return ctx.call("double", {"n": 2})')}

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    send(id=1, method="initialize", params=hello)
    assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "ripresa"
    send(method="notifications/initialized")
    send(id=2, method="tools/call", params=run)
    assert json.loads(server.stdout.readline())["result"]["structuredContent"]["result"] == 4
    assert (server.communicate("")[0], server.returncode) == ("", 0)


def test_it_needs_no_web_framework():
    code = "import ripresa.server.mcp.transport, ripresa.server.access, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mcp" in modules and "fastapi" not in modules

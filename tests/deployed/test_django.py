"""A Django site on Postgres, with web processes apart from its worker, has a rolling deploy."""

import shutil

import pytest
from support.backends import serving
from support.command_line import eventually

WEB = "gunicorn mysite.wsgi --preload --workers 2 --bind fd://{fd} --no-control-socket"
WORKER = "ripresa worker --grace 0s"

# Used goods get less back, and there is a fee, which the parent sets and the child takes off.
VERSION_2 = [
    ("shop/schemas.py", '"0.8"', '"0.5"'),
    (
        "shop/schemas.py",
        "    amount: Decimal\n",
        "    amount: Decimal\n    fee: Decimal = Decimal(0)\n",
    ),
    ("shop/workflows.py", "quantize(CENT))", "quantize(CENT), fee=Decimal(2))"),
    (
        "shop/workflows.py",
        "    ctx.call(transfer, payout)\n",
        "    payout.amount -= max(payout.fee, Decimal(1))\n    ctx.call(transfer, payout)\n",
    ),
]


@pytest.fixture
def postgres(tmp_path_factory):
    with serving("postgres", tmp_path_factory) as service:
        yield service


def test_runs_and_their_children_keep_their_code_and_models(postgres, host, gateway):
    host.environment |= {
        "RIPRESA_STORE": postgres.new_store(),
        "DATABASE_HOST": "127.0.0.1",
        "DATABASE_PORT": str(postgres.port),
        "GATEWAY_URL": gateway.url,
        "SECRET_KEY": "only-for-the-host",
    }
    first = host.release("django_site", "1")
    second = host.release("django_site", "2", VERSION_2)
    ids = {}

    def ask(token):
        ids[token] = host.post("/refunds", token=token, price="40.00").json()["id"]

    def receive(token):
        host.post(f"/refunds/{ids[token]}/parcel", condition="used")

    def paid(token):
        eventually(lambda: host.get(f"/refunds/{ids[token]}")["status"] == "paid")
        return host.get(f"/refunds/{ids[token]}")["paid"]

    def stop(process):
        process.terminate()
        assert process.wait(60) == 0

    assert host.start(first, "django migrate --run-syncdb --settings mysite.settings").wait(60) == 0
    old_web, old_worker = host.start(first, WEB), host.start(first, WORKER)
    ask("slow")
    ask("late")
    receive("slow")
    eventually(gateway.holds.is_set)
    assert not any(host.ripresa(second, "preflight"))

    # The worker is replaced first, in the middle of a child's step. The old site goes on meanwhile.
    host.start(second, WORKER)
    stop(old_worker)
    gateway.go_on.set()
    assert paid("slow") == "32.00"
    ask("between")

    host.start(second, WEB)
    stop(old_web)
    shutil.rmtree(first)
    ask("new")
    for token in ("late", "between", "new"):
        receive(token)

    expected = {"between": "32.00", "late": "32.00", "new": "18.00", "slow": "32.00"}
    assert {token: paid(token) for token in ids} == expected
    assert gateway.payments() == list(expected.items())
    assert host.ripresa(second, "resume", f"refund-{ids['late']}")["result"]["paid"] == "32.00"

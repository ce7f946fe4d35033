"""A sandbox whose `network` is a list. Every server is on loopback, and names are made up."""

import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from types import SimpleNamespace

import psutil
import pytest

from ripresa import App
from ripresa.protocol.errors import Refused
from ripresa.repos import commands, hosts
from ripresa.repos.errors import NoSandbox
from ripresa.repos.hosts import Hosts, Target
from ripresa.repos.sandbox import Sandbox

CLIENT = """
import http.client, os, sys, urllib.error, urllib.request

def get(url, data=None):
    try:
        return urllib.request.urlopen(url, data).read().decode()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode().strip()}"

def tunnel(host, port):
    proxy = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
    proxy.set_tunnel(host, port)
    return proxy
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.send_response(200)
        self.end_headers()
        if self.path == "/stream":
            self.wfile.write(b"first\n")
            assert self.server.go_on.wait(120)
        elif self.path == "/go-on":
            self.server.go_on.set()
        self.wfile.write(f"{self.headers['Host'].partition(':')[0]}{self.path}".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.go_on = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def port(server):
    return server.server_port


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """The names that were looked up. All but one lead to loopback."""
    names = []

    def resolve(host, port, *_, **__):
        names.append(host)
        if host == "gone.test":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return names


@pytest.fixture
def public(monkeypatch):
    """Loopback stands in for the internet."""
    monkeypatch.setattr(hosts, "is_local", lambda address: False)


@pytest.fixture
def run(tmp_path):
    def run(network, code):
        command = ["python", "-uc", CLIENT + code]
        return commands.run(command, tmp_path, Sandbox(network=network), timeout=120)

    return run


def test_only_named_hosts_are_reached_or_looked_up(run, port, public, looked_up):
    names = ["a.test", "x.y.b.test", "b.test", "evilb.test", "gone.test"]
    code = f"for name in {names}: print(get(f'http://{{name}}:{port}/p?q'))"
    network = [f"A.test:{port}", f"*.b.test:{port}", f"gone.test:{port}", "evilb.test"]
    refused = "is refused: the setting `network` does not name it"
    assert run(network, code).output.splitlines() == [
        "a.test/p?q",
        "x.y.b.test/p?q",
        f"403 Ripresa's sandbox: b.test:{port} {refused}",
        f"403 Ripresa's sandbox: evilb.test:{port} {refused}",
        f"502 Ripresa's sandbox: gone.test:{port} cannot be reached: no such name",
    ]
    assert looked_up == ["a.test", "x.y.b.test", "gone.test"]


def test_a_name_leads_to_a_local_address_only_if_that_is_named(run, server, port):
    code = f"print(get('http://a.test:{port}/'))"
    refused = run([f"a.test:{port}", "127.0.0.1:1"], code).output
    assert f"leads to the local address 127.0.0.1:{port}" in refused and not server.seen
    assert run([f"a.test:{port}", f"127.0.0.1:{port}"], code).output == "a.test/\n"


@pytest.mark.parametrize(
    "connection",
    ["tunnel('a.test', {port})", "http.client.HTTPConnection('127.0.0.1', {port})"],
)
def test_replies_stream_and_large_bodies_pass(run, port, connection):
    code = f"""
def ask(*request):
    connection = {connection.format(port=port)}
    connection.request(*request)
    return connection.getresponse()
stream = ask("GET", "/stream")
print(stream.readline())
ask("GET", "/go-on").read()
print(stream.read().endswith(b"/stream"))
body = os.urandom(5_000_000)
print(ask("POST", "/", body).read() == body)
"""
    assert run([f"a.test:{port}", f"localhost:{port}"], code).output == "b'first\\n'\nTrue\nTrue\n"


def test_the_rest_of_loopback_is_the_sandboxs_own(run, server, port):
    code = f"""
import http.server, socket, threading
print(socket.socket().connect_ex(("127.0.0.1", {port})) != 0)
own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
own.RequestHandlerClass.log_message = lambda *_: None
threading.Thread(target=own.handle_request).start()
print("Directory" in get(f"http://127.0.0.1:{{own.server_port}}/"))
tunnel("127.0.0.1", {port}).request("GET", "/")
"""
    outcome = run(["a.test"], code)
    assert outcome.output.startswith("True\nTrue\n") and not server.seen
    assert f"[sandbox: 127.0.0.1:{port} is refused" in outcome.output.splitlines()[-1]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_check_reaches_the_repos_hosts_and_is_told_of_the_others(world, rt, port, public):
    lines = [f"curl -sS -p http://{name}.test:{port}/" for name in "ab"]
    world.configure(checks=lines, network=[f"a.test:{port}"])
    program = world.program("python", 'return ctx.check(repo="shop", branch="main")')
    good, bad = rt.run(program)["checks"]
    assert (good["output"], bad["passed"]) == ("a.test/", False)
    assert f"b.test:{port} is refused" in bad["output"]


def test_what_is_not_a_request_for_a_proxy_is_answered(run):
    code = """
proxy = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
proxy.request("GET", "/")
print(proxy.getresponse().status)
"""
    assert run(["a.test"], code).output == "400\n"


def test_nothing_is_left_open(run, port):
    before = psutil.Process().num_fds(), threading.active_count()
    assert run([f"127.0.0.1:{port}"], "").exit_code == 0
    after = psutil.Process().num_fds(), threading.active_count()
    assert after[0] <= before[0] and after[1] <= before[1]


@pytest.mark.parametrize(
    "address", ["127.0.0.2", "0.0.0.0", "192.0.2.1", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1"]
)
def test_these_addresses_are_local(address):
    assert not Hosts(["a.test"]).may_lead_to(hosts.address_of(address), 443)


def test_a_public_address_is_local_if_this_machine_has_it(monkeypatch):
    address = ip_address("192.0.2.1")  # reserved for examples, and here passed off as public
    monkeypatch.setattr(type(address), "is_global", True)
    own = []
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": own})
    assert not hosts.is_local(address)
    own.append(SimpleNamespace(family=socket.AF_INET, address=str(address)))
    assert hosts.is_local(address)


def test_a_host_without_a_port_has_the_webs():
    named = Hosts(["Bücher.test."])
    ports = [port for port in (22, 80, 443) if named.names(Target("xn--bcher-kva.test", port))]
    assert ports == [80, 443]


@pytest.mark.parametrize(
    "entry", ["", "*", "https://a.test", "a.test/x", "a.test:0", "a.*.test", "127.1", "::1"]
)
def test_a_bad_host_is_refused_as_the_app_loads(entry):
    with pytest.raises(Refused, match=r"roles\.r: `network`: .* is not a host"):
        App().role("r", command=["true"], network=[entry])


def test_a_list_is_refused_where_nothing_would_enforce_it(tmp_path):
    with pytest.raises(Refused, match="`sandbox` is false"):
        App().repo("shop", "shop.git", network=["a.test"], sandbox=False)
    with pytest.raises(NoSandbox, match="`sandbox` is false"):
        commands.run(["true"], tmp_path, Sandbox(False, network=["a.test"]), timeout=60)

"""Restate's server: one node, or a cluster on loopback."""

import json
import os
import re
import socket
import subprocess
from itertools import count
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from services.base import BIN, Service, free_ports, wait_until

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_ENTRIES = re.compile(r"(?m)^restate_usage_leader_journal_entry_count_total\S* (\d+)$")


class Restate(Service):
    program = "restate-server"

    def __init__(self, folder: Path, nodes: int = 1, partitions: int = 4, signed: bool = True):
        super().__init__(folder)
        ports = [f"127.0.0.1:{port}" for port in free_ports(3 * nodes)]
        self.ingresses, self.admins, self._fabric = ports[0::3], ports[1::3], ports[2::3]
        self._partitions = partitions
        self._processes: dict[int, subprocess.Popen] = {}
        self._stores = count()
        self.key_file = folder / "restate-identity.pem" if signed else None
        folder.mkdir(parents=True, exist_ok=True)
        if self.key_file:
            self.environment = {"RIPRESA_RESTATE_KEY": new_identity(self.key_file)}

    @classmethod
    def missing(cls):
        # The server looks for a new release at every start, whatever its settings say.
        if any(name != "lo" and _is_up(name) for _, name in socket.if_nameindex()):
            return super().missing() or "Restate starts only under services/only-loopback"
        return super().missing()

    def start(self):
        for node in range(len(self.admins)):
            self._spawn(node)
        for node in range(len(self.admins)):
            self._wait_for(node)

    def kill(self):
        for node in list(self._processes):
            self.kill_node(node)

    def start_node(self, node):
        self._spawn(node)
        self._wait_for(node)

    def kill_node(self, node):
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    def new_store(self):
        nodes, admins = ",".join(self.ingresses), ",".join(self.admins)
        return f"restate://{nodes}/store{next(self._stores)}?admin={admins}"

    def sql(self, query, node=0):
        headers = {"content-type": "application/json", "accept": "application/json"}
        body = json.dumps({"query": query}).encode()
        return _fetch(Request(f"http://{self.admins[node]}/query", body, headers))["rows"]

    def journal_entries(self, node):
        """How many the node has written, as the leader of its partitions."""
        with build_opener(ProxyHandler({})).open(f"http://{self._fabric[node]}/metrics") as metrics:
            return sum(map(int, _ENTRIES.findall(metrics.read().decode())))

    def _spawn(self, node):
        if reason := self.missing():
            raise RuntimeError(reason)
        if node in self._processes:
            return
        config = self.folder / f"restate-{node}.toml"
        settings = self._settings(node).items()
        config.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings))
        with open(self.folder / f"restate-{node}.log", "a") as log:
            self._processes[node] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", BIN / self.program, "-c", config],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"]},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _settings(self, node):
        settings = {
            "node-name": f"node{node}",
            "default-num-partitions": self._partitions,
            "disable-telemetry": True,
            "listen-mode": "tcp",
            "bind-address": self._fabric[node],
            "advertised-address": f"http://{self._fabric[node]}/",
            "admin.bind-address": self.admins[node],
            "admin.disable-web-ui": True,
            "ingress.bind-address": self.ingresses[node],
            "log-filter": "error",
        }
        if self.key_file:
            settings["worker.invoker.request-identity-private-key-pem-file"] = str(self.key_file)
        if len(self._fabric) > 1:
            settings |= {
                "auto-provision": node == 0,
                "default-replication": 2,
                "rocksdb-total-memory-size": "512MiB",
                "metadata-client.addresses": [f"http://{each}/" for each in self._fabric],
            }
        return settings

    def _wait_for(self, node):
        def is_ready():
            if self._processes[node].poll() is not None:
                log = (self.folder / f"restate-{node}.log").read_text()
                raise RuntimeError(f"Restate ended: {log[-2000:]}")
            _fetch(f"http://{self.ingresses[node]}/restate/health")
            self.sql("SELECT count(*) FROM sys_promise", node)  # fails until all partitions run
            health = _fetch(f"http://{self.admins[node]}/cluster-health")
            return len(health["metadata_cluster_health"]["members"]) == len(self.admins)

        wait_until(is_ready, "Restate")


def new_identity(key_file):
    """Write a private key, and give its public key as Restate spells it."""
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", key_file], check=True)
    command = ["openssl", "pkey", "-in", key_file, "-pubout", "-outform", "DER"]
    public = subprocess.check_output(command)[-32:]
    number, digits = int.from_bytes(public), ""
    while number:
        number, digit = divmod(number, 58)
        digits = _BASE58[digit] + digits
    return "publickeyv1_" + "1" * (32 - len(public.lstrip(b"\0"))) + digits


def _is_up(interface):
    """A new namespace can have tunnel devices, which are down."""
    return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))


def _fetch(request):
    with build_opener(ProxyHandler({})).open(request, timeout=5) as response:
        return json.load(response)

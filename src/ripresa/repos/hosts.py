"""The hosts that a `network` setting names, and which addresses they may lead to."""

import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

Address: TypeAlias = IPv4Address | IPv6Address

_WEB_PORTS = (80, 443)
_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
# The last label starts with a letter, since a resolver reads `127.1` and `0x7f.1` as addresses.
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
_LOCALHOST = (ip_address("127.0.0.1"), ip_address("::1"))
# Gateways take an IPv4 address from the end of these.
_EMBEDDING = (ip_network("64:ff9b::/96"), ip_network("::/96"))


@dataclass(frozen=True)
class Target:
    host: str | Address  # a name is in lower case and ASCII
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, IPv6Address) else self.host
        return f"{host}:{self.port}"


def parse(authority: str) -> tuple[str | Address, int | None]:
    """Split `host` or `host:port`. Raises `ValueError`."""
    found = _AUTHORITY.fullmatch(authority)
    if found is None:
        raise ValueError(authority)
    port = int(found["port"]) if found["port"] else None
    if port is not None and not 0 < port < 1 << 16:
        raise ValueError(authority)
    if found["v6"]:
        return address_of(found["v6"]), port
    name = found["name"].encode("idna").decode().lower().removesuffix(".")
    return (name if _NAME.fullmatch(name) else IPv4Address(name)), port


def address_of(text: str) -> Address:
    address = ip_address(text.partition("%")[0])
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


class Hosts:
    def __init__(self, entries: Iterable[str]) -> None:
        self._exact: set[Target] = set()
        self._domains: set[Target] = set()
        for entry in entries:
            is_pattern = entry.startswith("*.")
            try:
                host, port = parse(entry.removeprefix("*."))
                if is_pattern and not isinstance(host, str):
                    raise ValueError(entry)
            except ValueError:
                raise ValueError(
                    f"`network`: {entry!r} is not a host; write it as in example.com,"
                    " *.example.com, example.com:8443, 127.0.0.1:8080 or [::1]:8080"
                ) from None
            hosts = (host, *_LOCALHOST) if host == "localhost" and not is_pattern else (host,)
            ports = _WEB_PORTS if port is None else (port,)
            targets = (Target(each, number) for each in hosts for number in ports)
            (self._domains if is_pattern else self._exact).update(targets)

    def names(self, target: Target) -> bool:
        return target in self._exact or any(
            isinstance(target.host, str)
            and target.host.endswith(f".{domain.host}")
            and target.port == domain.port
            for domain in self._domains
        )

    def may_lead_to(self, address: Address, port: int) -> bool:
        """Whoever runs a name's DNS chooses its address, so a local one must itself be named."""
        return Target(address, port) in self._exact or not is_local(address)

    def on_loopback(self) -> list[Target]:
        found = (t for t in self._exact if not isinstance(t.host, str) and t.host.is_loopback)
        return sorted(found, key=str)


def check_network(network: bool | list[str], sandbox: bool) -> None:
    """Raise `ValueError` unless this is a `network` setting that can be enforced."""
    if isinstance(network, list):
        Hosts(network)
        if not sandbox:
            raise ValueError(
                "only the sandbox can hold `network` to a list, and `sandbox` is false"
            )


def is_local(address: Address) -> bool:
    """Whether it is this machine's, or is anything but one host on the public internet."""
    import psutil

    if isinstance(address, IPv6Address):
        if any(address in network for network in _EMBEDDING):
            return is_local(IPv4Address(address.packed[-4:]))
        if address.is_site_local or address.is_reserved or address.sixtofour:
            return True
    if not address.is_global or address.is_multicast:
        return True
    return any(
        each.family in (socket.AF_INET, socket.AF_INET6) and address_of(each.address) == address
        for interface in psutil.net_if_addrs().values()
        for each in interface
    )

"""Parses and checks a restate:// URL."""

import os
import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, urlsplit

from ripresa.protocol.errors import Refused
from ripresa.store.restate.wire import SERVICES

KEY_VARIABLE = "RIPRESA_RESTATE_KEY"

_FORM = "restate://HOST[:PORT][,HOST[:PORT]...][/NAME][?OPTION=VALUE&...]"
_OPTIONS = ("admin", "advertise", "key", "listen", "tls")
_INGRESS_PORT, _ADMIN_PORT = 8080, 9070
_KEY_ADVICE = (
    "Make a key with `openssl genpkey -algorithm ed25519 -out restate.pem`, and start Restate with"
    " RESTATE_WORKER__INVOKER__REQUEST_IDENTITY_PRIVATE_KEY_PEM_FILE=restate.pem. It logs the"
    f" public key, publickeyv1_...: put that in {KEY_VARIABLE}, or in the URL as ?key=..."
)


@dataclass(frozen=True)
class Location:
    name: str
    ingresses: list[str]
    admins: list[str]
    keys: list[str]
    listen: tuple[str, int]
    advertise: str | None

    @property
    def service(self) -> str:
        """The service whose labels say that the store exists, and in which format."""
        return f"ripresa_{self.name}"

    def service_of(self, shard: int) -> str:
        """A store's name has no dot, so this cannot be the service of another store."""
        return f"{self.service}.{shard % SERVICES}"

    def __str__(self) -> str:
        return f"the store {self.name} on Restate at {', '.join(self.ingresses)}"


def parse(url: str) -> Location:
    nodes, _, query = url.removeprefix("restate://").partition("?")
    if "@" in url:
        raise Refused("a restate:// URL takes no user or password: Restate itself checks none")
    nodes, _, name = nodes.partition("/")
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,64}", name):
        raise Refused(f"{name!r:.80} cannot name a store: use up to 64 letters, digits, _ and -")
    options = dict(parse_qsl(query, keep_blank_values=True))
    if unknown := options.keys() - _OPTIONS:
        raise Refused(f"a restate:// URL has no option {min(unknown)!r}: use {', '.join(_OPTIONS)}")
    if options.get("tls", "false") not in ("true", "false"):
        raise Refused("the option tls is true or false")
    scheme = "https" if options.get("tls") == "true" else "http"
    ingresses = [_address(each, _INGRESS_PORT) for each in nodes.split(",")]
    admins = [(host, _ADMIN_PORT) for host, _ in ingresses]
    if "admin" in options:
        admins = [_address(each, _ADMIN_PORT) for each in options["admin"].split(",")]
    listen, advertise = _address(options.get("listen", "127.0.0.1"), 0), options.get("advertise")
    if advertise is not None and _split(advertise).scheme not in ("http", "https"):
        raise Refused(f"advertise is an http:// or https:// URL, not {advertise!r:.80}")
    if advertise is None and listen[0] in ("0.0.0.0", "::"):
        raise Refused(
            f"with listen={listen[0]}, give advertise=http://HOST:PORT for Restate to call"
        )
    return Location(
        name or "default",
        [http_url(*each, scheme) for each in ingresses],
        [http_url(*each, scheme) for each in admins],
        _keys(options.get("key") or os.environ.get(KEY_VARIABLE, "")),
        listen,
        advertise and advertise.rstrip("/"),
    )


def http_url(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def bad_key() -> Refused:
    return Refused(f"the key is not a public identity key of Restate's. {_KEY_ADVICE}")


def _keys(text: str) -> list[str]:
    if not text.strip():
        raise Refused(f"Ripresa serves only requests that Restate has signed. {_KEY_ADVICE}")
    return [key.strip() for key in text.split(",")]


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.port != -1:  # reading the port checks it
            return parts
    except ValueError:
        pass
    raise Refused(f"{url.removeprefix('//')!r:.80} is not an address; the form is {_FORM}")


def _address(text: str, default_port: int) -> tuple[str, int]:
    parts = _split(f"//{text}")
    return str(parts.hostname), parts.port or default_port

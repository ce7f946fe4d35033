"""A server's URL and token. No error message here repeats either, since both may be secret."""

import ipaddress
import re
import ssl

import httpx

from ripresa.protocol.errors import Refused

_TOKEN = re.compile(r"[!-~]{1,1000}")


class Server:
    def __init__(self, url: str, token: str) -> None:
        self._address = _address(url)
        self.url = str(self._address).rstrip("/")
        if not _TOKEN.fullmatch(token):
            raise Refused("that is not a token: give just the word that `token create` printed")
        self._token = token

    def client(self) -> httpx.AsyncClient:
        is_secure = self._address.scheme == "https"
        try:
            return httpx.AsyncClient(
                base_url=self.url,
                headers={"authorization": f"Bearer {self._token}"},
                # Loading the certificate authorities is slow, and plain http has no use for them.
                verify=httpx.create_ssl_context()
                if is_secure
                else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                trust_env=not _is_loopback(self._address.host),
            )
        except OSError as error:
            raise Refused(f"cannot load the certificates to trust: {error.strerror}") from None
        except (ValueError, ImportError, httpx.InvalidURL):
            raise Refused("the proxy that the environment names is not an http(s) URL") from None


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        has_place = bool(address.host) and 0 <= (address.port or 0) < 2**16
    except (httpx.InvalidURL, UnicodeError):
        has_place = False
    if not has_place or address.scheme not in ("http", "https"):
        raise Refused("a server is a URL such as http://127.0.0.1:7477 or https://HOST")
    if address.userinfo or "?" in url or "#" in url:
        raise Refused("a server's URL has no user, query or fragment; the token goes apart from it")
    if address.scheme == "http" and not _is_loopback(address.host):
        raise Refused(f"plain http would send the token to {address.host} in the clear; use https")
    return address


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

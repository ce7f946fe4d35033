"""The table `[repos.NAME.github]`: where a repo's pull requests are opened, and with what token."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from msgspec import Struct

from ripresa.protocol.durations import JsonDuration, seconds
from ripresa.protocol.errors import Refused
from ripresa.util.environment import refuse_keys

_PUBLIC_API = "https://api.github.com"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_FULL_NAME = r"\w[\w.-]*/(?!\.\.?$)[\w.-]+"
# It matches a URL, and git's short form for SSH.
_CLONE_URL = re.compile(
    rf"(?:\w+://)?(?:[^/]*@)?([\w.-]+)(?::\d+/|:/?|/)({_FULL_NAME}?)(?:\.git)?/?", re.ASCII
)


@dataclass(frozen=True)
class Endpoint:
    api_url: str
    owner: str
    name: str
    token_env: str


class GitHubSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    repo: str | None = None  # "owner/name"; by default from the repo's path
    api_url: str | None = None  # needed unless the path is on github.com
    token_env: str | None = None  # needed unless the API is github.com's
    poll: JsonDuration = "10s"  # the first pause between two looks at a pull request

    def __post_init__(self) -> None:
        refuse_keys([self.token_env])
        # The value is not shown, since it may be the token itself, pasted in.
        if self.token_env is not None and not re.fullmatch("[A-Z_][A-Z_0-9]*", self.token_env):
            raise ValueError("token_env must be the name of a variable, in capitals")
        if self.repo is not None and not re.fullmatch(_FULL_NAME, self.repo, re.ASCII):
            raise ValueError('repo must have the form "owner/name"')
        if self.api_url is not None:
            url = urlsplit(self.api_url)
            is_safe = url.scheme == "https" or (url.scheme == "http" and url.hostname in _LOOPBACK)
            if not (is_safe and url.hostname and url.port != 0) or re.search(
                r"[@?#\s]", url.geturl()
            ):
                raise ValueError("api_url must be an https:// URL with no user, password or query")
        try:
            if seconds(self.poll) <= 0:
                raise ValueError("poll must be longer than 0")
        except Refused as error:
            raise ValueError(f"poll: {error}") from None

    def endpoint(self, path: str) -> Endpoint:
        """These settings, completed from the repo's path. Raises `ValueError` if one is missing."""
        found = _CLONE_URL.fullmatch(path) if ":" in path.partition("/")[0] else None
        host, full_name = found.groups() if found else ("", None)
        is_public = host.lower() in ("github.com", "ssh.github.com")
        api_url = (self.api_url or (_PUBLIC_API if is_public else "")).rstrip("/")
        needs = 'land = "pull_request" needs github.'
        if not api_url:
            raise ValueError(
                f"{needs}api_url, since the path is not on github.com;"
                " for GitHub Enterprise Server it is https://HOST/api/v3"
            )
        if not (full_name := self.repo or full_name):
            raise ValueError(f'{needs}repo, as "owner/name", since the path does not tell')
        # GITHUB_TOKEN is usually a token for github.com, so no other server gets it unasked.
        if not (token_env := self.token_env or ("GITHUB_TOKEN" if api_url == _PUBLIC_API else "")):
            raise ValueError(f"{needs}token_env, the variable that holds the token for {api_url}")
        owner, name = full_name.split("/")
        return Endpoint(api_url, owner, name, token_env)

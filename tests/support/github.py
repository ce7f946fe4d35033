"""GitHub's REST API on loopback, over a real bare repo, with the people and the CI that use it.

Nothing here knows GitHub's routes or shapes by itself. They come from githubkit's schema package,
which is generated from the OpenAPI description that GitHub publishes. Each request and each answer
is checked against that, and `close` fails if any did not fit.
"""

import inspect
import json
import re
import threading
import time
import traceback
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from githubkit import GitHub
from githubkit_schemas.v2022_11_28 import models
from pydantic import TypeAdapter
from support.runs import until

TOKEN, TOKEN_ENV = "ghp_horse_battery_staple", "SHOP_TOKEN"
VERSION = "2022-11-28"
PREFIX = "/api/v3"  # as on an Enterprise server
PAGE_SIZE = 2  # whatever is asked for, so that a short list has several pages
_NOW = "2027-01-01T00:00:00Z"


class _Spy(GitHub):
    """Gives what the schema says of an operation, in place of sending it."""

    def request(self, method, url, **described):
        return SimpleNamespace(**described)


_SPY = _Spy(base_url="http://127.0.0.1")


class Operation:
    def __init__(self, name):
        self.name = name
        group, method = name.split("__")
        self._call = getattr(getattr(_SPY.rest(VERSION), group), method)
        self.method, route = re.search(r"(GET|POST) (/\S+)", self._call.__doc__).groups()
        self.route = re.compile(PREFIX + re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", route))

    def check_request(self, path, query, body):
        """Gives the models of its answers."""
        known = inspect.signature(self._call).parameters
        given = {f"{k}_" if f"{k}_" in known else k: v for k, v in {**path, **query}.items()}
        for name, value in given.items():
            assert name in known, f"{self.name} has no parameter {name}"
            shape = eval(known[name].annotation, self._call.__globals__)
            TypeAdapter(shape).validate_python(value)
        described = self._call(**given, **({} if body is None else {"data": body}))
        assert getattr(described, "json", None) == body, "the body has keys that the schema lacks"
        return described


@cache
def _adapter(model):
    adapter = TypeAdapter(model)
    return adapter, adapter.json_schema()


def conforming(model, value):
    """`value` as JSON, with the required fields that it lacks. It must fit the model strictly."""
    adapter, schema = _adapter(model)
    text = json.dumps(_filled(schema, schema.get("$defs"), value))
    adapter.validate_json(text, strict=True)
    return text


def _filled(schema, definitions, value=...):
    if "$ref" in schema:
        return _filled(definitions[schema["$ref"].rpartition("/")[2]], definitions, value)
    if "anyOf" in schema:
        if value is None or (value is ... and {"type": "null"} in schema["anyOf"]):
            return None
        options = (each for each in schema["anyOf"] if each.get("const") != "<UNSET>")
        return _filled(next(options), definitions, value)
    if "properties" in schema:
        fields, given = schema["properties"], {} if value is ... else value
        assert given.keys() <= fields.keys(), f"{schema['title']} lacks {given.keys() - fields}"
        names = {*schema.get("required", ()), *given}
        return {name: _filled(fields[name], definitions, given.get(name, ...)) for name in names}
    if isinstance(value, list):
        return [_filled(schema["items"], definitions, each) for each in value]
    if value is not ...:
        return value
    if "enum" in schema:
        return schema["enum"][0]
    text = _NOW if schema.get("format") == "date-time" else "x"
    return {"string": text, "integer": 1, "boolean": False, "array": []}.get(schema["type"], {})


class Refusal(Exception):
    """An answer with another status than success."""

    def __init__(self, status, message="No", errors=None, **headers):
        self.status = status
        self.body = {"message": message, **({"errors": errors} if errors else {})}
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}


class GitHubServer(ThreadingHTTPServer):
    """Serves `shop`, a `GitRepo`, as acme/shop.

    `before[name]` and `after[name]` are functions to call, each once, around the next requests for
    an operation. They may raise a `Refusal`.
    """

    def __init__(self, shop):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shop = shop
        self.url = self.links_to = f"http://127.0.0.1:{self.server_port}"
        self.operations = [
            Operation(name) for name in vars(GitHubServer) if re.match(r"[a-z]+__", name)
        ]
        self.before = {each.name: [] for each in self.operations}
        self.after = {each.name: [] for each in self.operations}
        self.pulls, self.checks, self.statuses = [], [], []
        self.requests, self.misfits = [], []
        self.lagging_head = None  # what the API gives as the head, whatever has been pushed
        self.lock = threading.RLock()
        self._ids = count(100)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def settings(self):
        api_url = self.url + PREFIX
        return {"repo": "acme/shop", "api_url": api_url, "token_env": TOKEN_ENV, "poll": 0.02}

    def close(self):
        self.shutdown()
        self.server_close()
        assert not self.misfits, self.misfits[0]

    def times(self, name):
        return [at for each, at in self.requests if each == name]

    def looked_at(self, times=2):
        """Wait for more looks at a pull request. Of two, the first has been acted on."""
        before = len(self.times("pulls__get"))
        until(lambda: len(self.times("pulls__get")) >= before + times)

    # What people and CI do. It is about the latest pull request.

    def head(self, pull=None):
        pull = pull or self.pulls[-1]
        if pull.state == "open" and (tip := self.shop.tip(pull.branch)) != pull.sha:
            pull.sha, pull.state = tip or pull.sha, "open" if tip else "closed"
            self.shop.git("update-ref", f"refs/pull/{pull.number}/head", pull.sha)
        return pull.sha

    def review(self, state, body="", *comments, by="ada", on=None):
        """Each comment is a path, a line and a text."""
        with self.lock:
            id, pull = next(self._ids), self.pulls[-1]
            user = {"login": by, "type": "Bot" if by.endswith("[bot]") else "User"}
            made = {"id": id, "user": user, "state": state, "body": body}
            pull.reviews.append({**made, "commit_id": on or self.head()})
            for path, line, text in comments:
                place = {"path": path, "line": line, "pull_request_review_id": id}
                pull.comments.append({**place, "body": text, "user": user})

    def check_run(self, name, conclusion, summary=None, *notes, on=None):
        with self.lock:
            output = {"summary": summary, "annotations_count": len(notes)}
            run = {"id": next(self._ids), "name": name, "conclusion": conclusion, "output": output}
            self.checks.append(({**run, "head_sha": on or self.head()}, notes))

    def status(self, context, state, description=None, on=None):
        with self.lock:
            made = {"context": context, "state": state, "description": description}
            self.statuses.append((on or self.head(), {"id": next(self._ids), **made}))

    def merge(self, *, squash=False, delete=False, at=None):
        with self.lock:
            pull, git = self.pulls[-1], self.shop.git
            pull.sha = at or self.head()
            tree = git("merge-tree", "--write-tree", pull.base, pull.sha)
            parents = ["-p", pull.base, *([] if squash else ["-p", pull.sha])]
            pull.merged = git("commit-tree", *parents, "-m", pull.title, tree)
            pull.state = "closed"
            git("update-ref", f"refs/heads/{pull.base}", pull.merged)
            if delete:
                git("branch", "-D", pull.branch)
            return pull.merged

    # The operations, under githubkit's names.

    def pulls__list(self, head, base, state):
        wanted = (each for each in self.pulls if (f"acme:{each.branch}", each.base) == (head, base))
        shown = [self._shown(each) for each in wanted]
        return [each for each in reversed(shown) if state in ("all", each["state"])]

    def pulls__create(self, head, base, title, body):
        if self.pulls__list(f"acme:{head}", base, "open"):
            problem = {
                "code": "custom",
                "message": f"A pull request already exists for acme:{head}.",
            }
            raise Refusal(422, "Validation Failed", [problem])
        if not self.shop.tip(head) or not 0 < len(title) <= 256 or len(body) > 65_536:
            raise Refusal(422, "Validation Failed", [{"code": "invalid"}])
        made = {"branch": head, "base": base, "title": title, "body": body, "state": "open"}
        blank = {"sha": None, "merged": None, "reviews": [], "comments": []}
        self.pulls.append(SimpleNamespace(number=len(self.pulls) + 1, **made, **blank))
        return self._shown(self.pulls[-1])

    def pulls__get(self, pull_number):
        pull = self.pulls[int(pull_number) - 1]
        shown = self._shown(pull)
        try:
            mergeable = bool(self.shop.git("merge-tree", "--write-tree", pull.base, pull.sha))
        except AssertionError:
            mergeable = False
        return {**shown, "merged": bool(pull.merged), "mergeable": mergeable}

    def pulls__list_reviews(self, pull_number):
        return self.pulls[int(pull_number) - 1].reviews

    def pulls__list_review_comments(self, pull_number):
        return self.pulls[int(pull_number) - 1].comments

    def checks__list_for_ref(self, ref, filter):
        runs = [run for run, _ in self.checks if run["head_sha"] == ref]
        latest = {run["name"]: run for run in runs}.values()
        return {"check_runs": list(latest) if filter == "latest" else runs}

    def checks__list_annotations(self, check_run_id):
        [notes] = (notes for run, notes in self.checks if run["id"] == int(check_run_id))
        return [{"path": path, "start_line": line, "message": text} for path, line, text in notes]

    def repos__get_combined_status_for_ref(self, ref):
        latest = {each["context"]: each for sha, each in self.statuses if sha == ref}
        return {"statuses": list(latest.values())}

    def repos__get_collaborator_permission_level(self, username):
        if username == "ghost":
            raise Refusal(404, "Not Found")
        return {"permission": "read" if username == "stranger" else "write"}

    def _shown(self, pull):
        sha, repo = self.head(pull), {"id": 7}
        return {
            "number": pull.number,
            "html_url": f"{self.url}/acme/shop/pull/{pull.number}",
            "state": pull.state,
            "head": {"ref": pull.branch, "sha": self.lagging_head or sha, "repo": repo},
            "base": {"ref": pull.base, "repo": repo},
            "merged_at": pull.merged and _NOW,
            "merge_commit_sha": pull.merged or "f" * 40,
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.rfile.read(length := int(self.headers.get("content-length", 0)))
        if len(data) < length:  # the test has killed the client
            return
        try:
            status, headers, text = self._answer(json.loads(data) if data else None)
        except Exception:
            self.server.misfits.append(f"{self.command} {self.path}\n{traceback.format_exc()}")
            status, headers, text = 400, {}, "{}"
        self.send_response(status)
        for name, value in {"content-length": len(text), **headers}.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass

    do_POST = do_GET

    def _answer(self, body):
        server, url = self.server, urlsplit(self.path)
        [(operation, match)] = (
            (each, match)
            for each in server.operations
            if each.method == self.command and (match := each.route.fullmatch(url.path))
        )
        path = {name: unquote(value) for name, value in match.groupdict().items()}
        query = dict(parse_qsl(url.query))
        described = operation.check_request(path, query, body)
        assert self.headers["x-github-api-version"] == VERSION
        server.requests.append((operation.name, time.time()))
        try:
            if self.headers["authorization"] != f"token {TOKEN}":
                raise Refusal(401, f"Bad credentials: {self.headers['authorization']}")
            if (path.pop("owner"), path.pop("repo")) != ("acme", "shop"):
                raise Refusal(404, "Not Found")
            fields = {k: v for k, v in query.items() if k not in ("page", "per_page")}
            self._call_next(server.before[operation.name])
            with server.lock:
                found = getattr(server, operation.name)(**path, **fields, **(body or {}))
                found, headers = self._page(found, url.path, query)
                text = conforming(described.response_model, found)
            self._call_next(server.after[operation.name])
        except Refusal as refusal:
            model = getattr(described, "error_models", {}).get(str(refusal.status))
            text = conforming(model or models.BasicError, refusal.body)
            return refusal.status, refusal.headers, text
        return 201 if body else 200, headers, text

    def _call_next(self, functions):
        if functions:
            functions.pop(0)()

    def _page(self, found, path, query):
        key = next((k for k in ("check_runs", "statuses") if k in found), None)
        if key is None and not isinstance(found, list):
            return found, {}
        items, page = found[key] if key else found, int(query.get("page", 1))
        shown = items[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        following = f"{self.server.links_to}{path}?{urlencode({**query, 'page': page + 1})}"
        headers = {"link": f'<{following}>; rel="next"'} if len(items) > page * PAGE_SIZE else {}
        return {key: shown, "total_count": len(items)} if key else shown, headers

    def log_message(self, *_):
        pass

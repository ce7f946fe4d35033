"""The route of every request of the client for which no other module here has a handler.

Such a route checks the token's scopes, and for a run also that the token may act on it. It then
hands the request to the runtime as it came. A request that names a program, a signal or an entity
must also obey the token's policy, so it needs a handler of its own.
"""

import inspect
import re
from collections.abc import Collection, Iterator
from typing import Any

from ripresa.client.request import Request, Route
from ripresa.server.routing import Endpoint, HttpCall, Routes


def routes_beside(served: Collection[Endpoint]) -> Routes:
    taken = {(each.method, each.path) for each in served}
    routes = Routes()
    for kind in _subclasses(Request):
        if kind.route is not None and (kind.route.method, kind.route.path) not in taken:
            routes.endpoints.append(_endpoint(kind, kind.route))
    return routes


def _subclasses(base: type[Request[Any]]) -> Iterator[type[Request[Any]]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def _endpoint(kind: type[Request[Any]], route: Route) -> Endpoint:
    is_on_a_run = route.path.startswith("/v1/runs/{id}")
    # These two scopes cover only the token's own runs, unless it has `others` too.
    needs_ownership = is_on_a_run and bool({"run", "signal"} & set(route.scopes))

    async def handler(call: HttpCall, query: Any = None, body: Any = None, **path: str) -> Any:
        if needs_ownership:
            await call.run_to_act_on(path["id"])
        elif is_on_a_run:
            await call.runtime.get(path["id"])
        return await call.runtime.send(query or body or kind(), *path.values())

    return Endpoint(
        route.method,
        route.path,
        route.scopes,
        handler,
        name=re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower(),
        tag=kind.__module__.rpartition(".")[2],
        description=inspect.getdoc(kind) or "",
        query=kind if route.method == "GET" and kind.__struct_fields__ else None,
        body=kind if route.method in ("POST", "PUT") else None,
        result=kind.result_type(),
    )

"""The public interface to runs, entities and workflows, which is the same locally and over HTTP.

Each operation is defined once, as a `Request`. The methods of `Client`, `Run` and `Entity` build a
request and hand it to a `Transport`. The local runtime's transport calls a handler in this process,
and the remote one sends the request to a server, whose routes are made from the same definitions.

request, transport     what a request and a transport are
run, entity            the handles, with the requests that they send
starting, checking,    the requests that `Client` itself sends
workflows, listing
typed                  from the app's functions and models to names and JSON, and back
methods, client        `Client`
blocking*, facade      the same methods for code that has no event loop
"""

"""The web console: static files, which hold no data and call the HTTP API as any client does."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser itself refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def mount(app: Starlette) -> None:
    """Serve the page at `/` and its files under `/console/`, with no token."""
    for file in sorted(_STATIC.rglob("*")):
        if file.suffix in _MEDIA_TYPES:
            name = file.relative_to(_STATIC).as_posix()
            _serve(app, "/" if name == "index.html" else f"/console/{name}", file)


def _serve(app: Starlette, path: str, file: Path) -> None:
    async def send(request: Request) -> Response:
        return Response(file.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    app.add_route(path, send, include_in_schema=False)

"""Let only the printed link in, and only from the page itself."""

from __future__ import annotations

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_EDIT_BYTES, MAX_TABLE_BYTES = 1 << 16, 32 << 20

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",  # Scans must not linger in the browser's cache.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Serves an application under `/token/`.

    The token is in the path, since a browser would send a cookie to every other port of this machine too. Any port
    is allowed in the Host header, so that a tunnel works.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._root = app, f"/{token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if refusal := self._refusal(scope):
            await PlainTextResponse(refusal[1], refusal[0])(scope, receive, send_guarded)
        else:
            await self._app({**scope, "root_path": self._root}, receive, send_guarded)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, root = Headers(scope=scope), f"{self._root}/"
        host = headers.get("host", "")
        if host not in _LOOPBACK and host.rpartition(":")[0] not in _LOOPBACK:
            return 403, "This page answers only at 127.0.0.1 or localhost."
        if not secrets.compare_digest(scope["path"][: len(root)].encode(errors="replace"), root.encode()):
            return 403, "Open the whole link that medvlm view printed. Each start prints a new one."
        # The link may be followed from another site, such as a notebook. All else must come from the page.
        is_link = scope["method"] == "GET" and scope["path"] == root
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link
        if foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "Other sites cannot use this page."
        limit = MAX_TABLE_BYTES if scope["path"] == f"{root}api/decisions" else MAX_EDIT_BYTES
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > limit:
            return 413, f"That is too large: the limit is {limit >> 10:,} KiB."
        return None

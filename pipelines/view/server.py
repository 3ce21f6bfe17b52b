"""Listen on loopback."""

from __future__ import annotations

import secrets
import socket

import uvicorn

from dicom_tools import InputError
from pipelines.view.app import make_app
from pipelines.view.desk import Desk

HOST = "127.0.0.1"
# A browser keeps the reader's name and unsent edits per port, so the same one is used whenever it is free.
USUAL_PORT = 8642
_GRACE_S = 5


class Server(uvicorn.Server):
    """Takes its port at once, and answers while `serve_page` runs. Set `should_exit` to end that.

    Args:
        port: 0 is any free port.

    Attributes:
        link: The only way in. Each server has its own.
    """

    def __init__(self, desk: Desk, port: int | None = None) -> None:
        token, self._socket = secrets.token_urlsafe(24), _listen(port)
        self.link = f"http://{HOST}:{self._socket.getsockname()[1]}/{token}/"
        super().__init__(
            uvicorn.Config(
                make_app(desk, token),
                ws="none",
                lifespan="off",
                log_level="critical",  # An address holds the token, and a traceback may quote a header.
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=_GRACE_S,
            )
        )

    def serve_page(self) -> None:
        """Answer until it is told to stop."""
        self.run([self._socket])


def _listen(port: int | None) -> socket.socket:
    try:
        listener = socket.create_server((HOST, USUAL_PORT if port is None else port))
    except (OSError, OverflowError):
        if port is None:
            return _listen(0)
        raise InputError(f"port {port} is in use, or is not allowed: choose another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else each small reply waits 40 ms.
    return listener

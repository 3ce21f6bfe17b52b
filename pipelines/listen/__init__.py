"""Receive studies by C-STORE, and measure each once it has gone quiet."""

from pipelines.listen.inbox import Inbox
from pipelines.listen.service import Listener, listening

__all__ = ["Inbox", "Listener", "listening"]

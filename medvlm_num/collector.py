"""Spare Python's garbage collector passes that can free nothing."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold collections off while many lasting objects are made. They take a third of importing torch and transformers.

    It also decorates functions.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def skip_last_collection() -> None:
    """Let a command end without sweeping the objects that its imports made, which takes half a second."""
    atexit.register(gc.freeze)

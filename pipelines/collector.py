"""Spare the `medvlm` command the collections that can free nothing. Only its own processes are steered so."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold collections off while many lasting objects are made. They take a third of importing torch.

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

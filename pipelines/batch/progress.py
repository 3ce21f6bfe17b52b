"""The progress bar."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(doing: str, total: int, studies: Iterable[Any] | None = None, *, shown: bool = True) -> tqdm:
    """Count studies on standard error. In a log file the bar moves once a minute, so that a night's log stays short."""
    interval_s = 0.1 if sys.stderr.isatty() else 60
    return tqdm(studies, doing, total, unit=" studies", mininterval=interval_s, maxinterval=120, disable=not shown)

"""Make `python -m monai.bundle run` as brief as `medvlm` about bad input."""

from __future__ import annotations

import sys
from pathlib import Path
from types import TracebackType

from dicom_tools import InputError
from medvlm_num.files import in_words


def guard_command_line(**paths: object) -> None:
    """End on bad input with one line and exit code 2, if `monai.bundle` is the running program.

    Args:
        paths: The config's options that name files. MONAI reads 2024_03 as the number 202403, and "Doe, Jane" as a
            pair, and what was typed cannot be had back from those.
    """
    if getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", "") == "monai.bundle.__main__":
        sys.excepthook = _report
    for option, path in paths.items():
        if isinstance(path, int | float | tuple | list | dict) and not (option == "image" and _is_plain_number(path)):
            raise InputError(f"MONAI does not read this --{option} as a path: start it with ./")


def _is_plain_number(path: object) -> bool:
    """Studies are often named by a number. That is safe unless another file's name gives the same one."""
    return [each.name for each in Path().iterdir() if each.name.replace("_", "") == str(path)] == [str(path)]


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    cause: BaseException | None = error
    while cause and not isinstance(cause, InputError | OSError):  # MONAI wraps an error once for each level of config.
        cause = cause.__cause__
    if cause is None:
        sys.__excepthook__(kind, error, traceback)
        return
    print(f"medvlm: {in_words(cause)}", file=sys.stderr)
    sys.exit(2)

"""Check plain data against a type with pydantic, and name the first fault without quoting any value."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from dicom_tools import InputError

Kind = TypeVar("Kind")
adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)  # Building one takes milliseconds.


def validated(kind: type[Kind], data: Any, *, what: str) -> Kind:
    """Return `data` as a `kind`. `what` is the word for one of its keys, such as "setting"."""
    try:
        return adapter(kind).validate_python(data)
    except ValidationError as error:
        problem = error.errors()[0]
    path = [str(key) for key in problem["loc"] if key not in ("int", "float")]  # Those name a union's branches.
    if isinstance(own := problem.get("ctx", {}).get("error"), InputError):
        raise own from None
    if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        for key in path[:-1]:
            kind = kind.__dataclass_fields__[key].default_factory  # type: ignore[attr-defined]
        raise InputError(f"there is no {what} named {path[-1]!r}: {hint(path[-1], list(kind.__annotations__), what)}")
    raise InputError(f"the {' '.join([what, '#'.join(path)]).strip()}: {problem['msg'].lower()}")


def hint(typed: str, known: Collection[str], what: str) -> str:
    """Return the name that was likely meant, or else all of them."""
    close = difflib.get_close_matches(typed.lower(), known, n=1)
    return f"did you mean {close[0]}?" if close else f"the {what}s are {', '.join(known)}"

"""Make `python -m monai.bundle run` as strict and as brief as `medvlm` about bad input."""

from __future__ import annotations

import difflib
import inspect
import pydoc
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from types import TracebackType
from typing import Any

from dicom_tools import InputError
from medvlm_num.collector import skip_last_collection
from medvlm_num.files import in_words

_PATHS = ("image", "report", "datalist", "dataset_dir", "image_root", "output_dir", "bundle_root", "start_from")


def guard_command_line() -> None:
    """Refuse overrides that the configs lack, and end on bad input with one line and exit code 2.

    MONAI takes any override in silence. This does nothing unless `monai.bundle` is the running program.
    """
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if spec is None or spec.name != "monai.bundle.__main__" or sys.argv[1:2] != ["run"]:
        return
    from fire.parser import DefaultParseValue
    from monai.bundle import ConfigParser, run

    sys.excepthook = _report
    skip_last_collection()
    words = [part for word in sys.argv[2:] for part in (word.split("=", 1) if word.startswith("--") else [word])]
    words = [word.replace("-", "_").replace("__", "--", 1) if word.startswith("--") else word for word in words]
    for option, typed in pairwise(words):
        # Fire reads 2024_03 as the number 202403, and "Doe, Jane" as a pair. Only a scan's name is made text again.
        read = DefaultParseValue(typed) if option.removeprefix("--") in _PATHS else None
        if not (isinstance(read, str | None) or (option == "--image" and str(read) == typed)):
            raise InputError(f"MONAI does not read this {option} as a path: start it with ./")
    if "--config_file" in words[:-1]:
        config = ConfigParser.load_config_files(DefaultParseValue(words[words.index("--config_file") + 1]))
        refuse_unknown(words, {*config, *inspect.signature(run).parameters, "workflow_type", "initialize", "finalize"})
        refuse_unknown_arguments(words, config)
        _refuse_unknown_run_id(words, config)


def _refuse_unknown_run_id(words: Sequence[str], config: Mapping[str, Any]) -> None:
    """Other bundles are run as `run inference` or `run training`, and Fire takes a loose word for that name."""
    for before, word in pairwise(["", *words]):
        is_run_id = before == "--run_id" or not (before.startswith("-") or word.startswith("-"))
        if is_run_id and word not in config and f"--{word}" not in words:
            raise InputError(f"this config has no run ID {word!r:.40}: leave that word out")


def refuse_unknown_arguments(words: Sequence[str], config: Mapping[str, Any]) -> None:
    """Raise for the first option, such as --network_def#size, that gives a component an argument which it lacks."""
    for word in words:
        *path, name = re.split("#|::", word.removeprefix("--")) if word.startswith("--") else [""]
        component: Any = config
        for key in path:
            component = component.get(key) if isinstance(component, Mapping) else None
        is_new = path and isinstance(component, Mapping) and name not in component and not name.startswith("_")
        if not is_new or word.replace(name, "_target_") in words:
            continue
        if callable(target := pydoc.locate(component.get("_target_", ""))):
            try:
                inspect.signature(target).bind_partial(**{name: None})
            except TypeError:
                raise InputError(f"this config has no {word}: its {path[-1]} takes no such argument") from None


def refuse_unknown(words: Sequence[str], known: Collection[str]) -> None:
    """Raise for the first option that is not `known`, unless another option refers to it."""
    referred = {name for word in words for name in re.findall(r"[@%](\w+)", word)}
    for word in words:
        if (option := re.match(r"--\+?(\w+)", word)) and option[1] not in {*known, *referred, "_meta_"}:
            near = difflib.get_close_matches(option[1], known, 1)
            advice = f"did you mean --{near[0]}?" if near else "the bundle's docs/README.md lists the options"
            raise InputError(f"this config has no --{option[1]}: {advice}")


def _report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    cause: BaseException | None = error
    while cause and not isinstance(cause, InputError | OSError):  # MONAI wraps an error once for each level of config.
        cause = cause.__cause__
    if cause is None:
        sys.__excepthook__(kind, error, traceback)
        return
    print(f"medvlm: {in_words(cause)}", file=sys.stderr)
    sys.exit(2)

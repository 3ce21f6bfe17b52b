"""Run commands as a shell would, but in this process: importing MONAI anew takes seconds."""

import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

from medvlm_num.bundles import bundle_path

BUNDLE = Path(bundle_path("ct_measurement"))
WORKFLOW = "medvlm_num.bundles.workflow.Workflow"


def monai_bundle(*words):
    """Run `python -m monai.bundle`, and return its exit code."""
    with mock.patch.multiple(sys, argv=["", *map(str, words)], excepthook=sys.__excepthook__, path=sys.path[:]):
        try:
            with warnings.catch_warnings(action="ignore"):
                runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        except Exception as error:
            try:
                sys.excepthook(type(error), error, error.__traceback__)
            except SystemExit as stop:
                return stop.code
            raise
    return 0


def run_config(name, *words, **options):
    flags = [f"--{key}={value}" for key, value in options.items()]
    return monai_bundle("run", "--config_file", BUNDLE / "configs" / f"{name}.json", *words, *flags)

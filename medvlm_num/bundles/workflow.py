"""A MONAI workflow that knows its own bundle and refuses options that its configs lack."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from dicom_tools import InputError
from medvlm_num.bundles.command_line import guard_command_line
from medvlm_num.bundles.shipped import is_bundle
from medvlm_num.validation import hint

_MONAIS_OWN = (
    *("meta_file", "logging_file", "init_id", "run_id", "final_id", "tracking", "workflow_type", "properties_path"),
    *("initialize", "finalize", "_meta_"),
)


class Workflow(ConfigWorkflow):
    """A MONAI workflow that refuses an option which its configs lack, and that uses the weights beside its config.

    Give its full name to `monai.bundle run` or `monai.bundle.load` as `workflow_name`.

    Args:
        config_file: One config, or several that are merged. The first one's bundle is the default `bundle_root`.
        options: MONAI's arguments, and overrides of the configs.
    """

    def __init__(self, config_file: str | Sequence[str], **options: Any) -> None:
        guard_command_line()
        known = [*ConfigParser.load_config_files(config_file), *_MONAIS_OWN]
        referred = re.findall(r"[@%](\w+)", str(list(options.values())))
        for name in (re.split("#|::", option.lstrip("+"))[0] for option in options):
            if name not in (*known, *referred):
                raise InputError(f"this config has no --{name}: {hint(name, known, 'option')}")
        super().__init__(config_file, **options)
        if self.run_id not in self.parser:
            raise InputError(f"this config has no run ID {self.run_id!r:.40}: leave that word out")
        if "bundle_root" not in options and is_bundle(folder := self.config_root_path.resolve().parent):
            self.parser["bundle_root"] = str(folder)

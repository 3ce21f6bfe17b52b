"""Find and copy bundles: those that ship in the package, and the one that is running."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

from dicom_tools import InputError
from medvlm_num.files import check_folder

HOME = Path(__file__).resolve().parent


def shipped_bundles() -> list[str]:
    """Return the bundles' names."""
    return sorted(path.parent.name for path in HOME.glob("*/configs"))


def bundle_path(name: str) -> str:
    """Return the folder of a shipped bundle, "ct_measurement" or "medseq_grounding"."""
    if name not in shipped_bundles():
        raise InputError(f"there is no bundle {name!r}: the bundles are {', '.join(shipped_bundles())}")
    return str(HOME / name)


def is_bundle(folder: str | os.PathLike[str]) -> bool:
    """Tell whether a folder holds a saved model and configs."""
    return Path(folder, "models/model.json").is_file() and Path(folder, "configs").is_dir()


def running_bundle(otherwise: str) -> str:
    """Return the bundle whose config MONAI is running, so that a copied or moved one uses its own weights.

    Args:
        otherwise: The folder in which the config was written, or the shipped bundle's name.
    """
    # MONAI puts the bundle that it runs second on the path, and leaves it there: so it must be this config's.
    folder, stated = Path(*sys.path[1:2]).resolve(), json.dumps(otherwise)
    if is_bundle(folder) and any(f'"otherwise": {stated}' in c.read_text() for c in folder.glob("configs/*.json")):
        return str(folder)
    if otherwise in shipped_bundles():
        return bundle_path(otherwise)
    if not is_bundle(otherwise):
        raise InputError("this bundle was moved: give workflow_name medvlm_num.bundles.workflow.Workflow")
    return otherwise


def check_output_dir(folder: str | os.PathLike[str]) -> None:
    """Refuse to write into the package, or where no folder can be."""
    check_folder(folder)
    if Path(folder).resolve().is_relative_to(HOME):
        raise InputError("the shipped bundles are read-only: give an output_dir of your own")


def copy_bundle(name: str, folder: str | os.PathLike[str]) -> None:
    """Copy a shipped bundle's files into a new or empty folder, and point its configs at the copy."""
    source = Path(bundle_path(name))
    check_folder(folder)
    if Path(folder).exists() and any(Path(folder).iterdir()):
        raise InputError(f"{folder} is not empty: copying would overwrite its files")
    shutil.copytree(source / "models", Path(folder) / "models", copy_function=shutil.copyfile)
    copy_description(source, folder)


def copy_description(template: str | os.PathLike[str], folder: str | os.PathLike[str]) -> None:
    """Give `folder` the configs, docs and licence that it lacks, with `bundle_root` naming it."""
    for source in Path(template).rglob("*"):
        target = Path(folder) / source.relative_to(template)
        if source.relative_to(template).parts[0] in ("configs", "docs", "LICENSE") and source.is_file():
            if target.exists():
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            if source.suffix == ".json" and "bundle_root" in (config := json.loads(source.read_bytes())):
                root = {"_target_": "medvlm_num.bundles.running_bundle", "otherwise": _plain_path(folder)}
                target.write_text(json.dumps(config | {"bundle_root": root}, indent=2) + "\n")


def _plain_path(folder: str | os.PathLike[str]) -> str:
    """An absolute path cannot start with the `$`, `@` or `%` that MONAI would evaluate."""
    return str(Path(folder).resolve())

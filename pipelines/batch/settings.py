"""A site's settings: a TOML file of plain data."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dicom_tools import InputError
from medvlm_num.text.tables import read_text
from medvlm_num.validation import validated

MAX_SETTINGS_MB = 1


class SiteSettings(BaseModel):
    """What a site may change.

    Attributes:
        questions: Asked, in place of the survey, of a study that has no other work. With [], it is skipped.
        follow_up: Find the lesions of a patient's earlier studies again.
        key_images: Write a Secondary Capture of each finding beside the SR.
        survey_outlines: Write the outlines of a survey's structures too, and not only those of what was asked about.
        marks_measured_by: Whose size counts where a person's SR, SEG or RTSTRUCT marks a lesion.
        study_timeout_s: A study that takes longer fails, and its worker is replaced.
        pacs_timeout_s: How long the PACS may stay silent.
    """

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    questions: list[str] | None = None
    follow_up: bool = True
    key_images: bool = True
    survey_outlines: bool = False
    marks_measured_by: Literal["person", "model"] = "person"
    study_timeout_s: float = Field(default=600.0, gt=0, le=86_400)
    pacs_timeout_s: float = Field(default=30.0, gt=0, le=3_600)


def read_settings(path: str | Path) -> SiteSettings:
    """Read a settings file. An unknown key or a value of the wrong kind raises InputError."""
    try:
        stated = tomllib.loads(read_text(path, max_mb=MAX_SETTINGS_MB))
    except RecursionError:
        raise InputError("the settings file is nested too deeply: it needs no more than one list") from None
    except ValueError as error:
        raise InputError(f"the settings file is not valid TOML: {error}") from None
    return validated(SiteSettings, stated, what="setting")

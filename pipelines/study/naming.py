"""Give each lesion its tracking identifiers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

import numpy as np

from dicom_tools import Finding
from dicom_tools.uids import stable_uid
from pipelines.study.lesions import Located, by_label_alone


def name_lesions(items: Sequence[Located], study_key: str, *, known: Sequence[Finding] = ()) -> list[Located]:
    """Give each lesion a tracking UID and a name that no other lesion of the patient has; keep those it came with.

    A point that is labelled with the name of a known lesion is that lesion, unless this study shows it elsewhere.

    Args:
        known: The patient's lesions in other studies.
    """
    tracked = [item.finding for item in items if item.finding.tracking_uid and item.finding.tracking_id]
    names = {finding.tracking_id.casefold() for finding in (*known, *tracked)}
    here = {finding.tracking_uid for finding in tracked}
    unseen = {lesion.tracking_id.casefold(): lesion for lesion in known if lesion.tracking_uid not in here}
    named = []
    for item in items:
        finding = item.finding
        if "question" in item.entry.sources or (finding.tracking_id and finding.tracking_uid):
            named.append(item)
        elif "point" in item.entry.sources and (same := unseen.pop(finding.label.casefold(), None)):
            named.append(by_label_alone(item).updated(tracking_id=same.tracking_id, tracking_uid=same.tracking_uid))
        else:
            stem = finding.tracking_id or finding.label
            choices = (f"Lesion {n}" if not stem else stem if n == 1 else f"{stem} ({n})" for n in count(1))
            name = next(choice for choice in choices if choice.casefold() not in names)
            names.add(name.casefold())
            place = finding.point_lps and np.round(finding.point_lps).astype(int).tolist()
            uid = finding.tracking_uid or stable_uid("lesion", study_key, name, place)
            named.append(item.updated(tracking_id=name, tracking_uid=uid))
    return named

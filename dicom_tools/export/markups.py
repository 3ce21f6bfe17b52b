"""Calipers as a 3D Slicer markups file (.mrk.json)."""

from __future__ import annotations

import json
from collections.abc import Sequence

from dicom_tools.export.group import Group

# Slicer recognises the format by this name. It is never fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)


def slicer_markups(groups: Sequence[Group]) -> bytes:
    """Return one locked line for each length, in LPS millimetres."""
    lines = [
        {
            "type": "Line",
            "name": f"{group.name}: {measurement.name}",
            "coordinateSystem": "LPS",
            "coordinateUnits": "mm",
            "locked": True,
            "controlPoints": [
                {"id": str(number), "position": [float(v) for v in end], "positionStatus": "defined"}
                for number, end in enumerate(measurement.endpoints_lps, 1)
            ],
            "measurements": [{"name": "length", "enabled": True, "value": float(measurement.value), "units": "mm"}],
            "display": {"pointLabelsVisibility": False, "propertiesLabelVisibility": True},
        }
        for group in groups
        for measurement in group.measurements
        if measurement.endpoints_lps
    ]
    return json.dumps({"@schema": _SCHEMA, "markups": lines}, indent=1).encode()

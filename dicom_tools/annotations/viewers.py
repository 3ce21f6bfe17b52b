"""What OHIF and its forerunners keep in an SR's tracking identifier and comment."""

from __future__ import annotations

import re

OHIF_TOOLS = "Cornerstone3DTools@^0.1.0"
NEEDS_REVIEW = " (needs review)"  # Ends the label of our calipers, and comes back with them.

_TOOL = re.compile(r"cornerstone\w*@[^:]*:(\w+):?(.*)", re.IGNORECASE | re.DOTALL)


def tool_and_name(tracking_id: str) -> tuple[str, str]:
    """Split a tracking identifier into the viewer's tool, if it names one, and the rest.

    >>> tool_and_name("Cornerstone3DTools@^0.1.0:Length"), tool_and_name("T1")
    (('Length', ''), ('', 'T1'))
    """
    match = _TOOL.fullmatch(tracking_id)
    return (match[1], match[2]) if match else ("", tracking_id)

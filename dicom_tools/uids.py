"""UIDs that come out the same on a retry."""

import uuid

_NAMESPACE = uuid.uuid5(uuid.NAMESPACE_OID, "medvlm-num")


def stable_uid(*parts: object) -> str:
    """Return a UID under the UUID root 2.25 that depends on the parts' text alone."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, repr([str(part) for part in parts])).int}"

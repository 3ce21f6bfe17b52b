"""What a lesion's label says of its site."""

from __future__ import annotations

import re

from medvlm_num.text import NODE, site_and_side

# What follows one of these words is a landmark, not the lesion.
_BESIDE = re.compile(
    r"\b(?:near(?:by)?|adjacent|beside|next to|close to|abut\w*|touching|behind|above|below|not|non|no|with(?:out)?)\b"
)
# The chest's stations have a number, and some a side or a part. A bare number or "T1" names no station.
_STATION = re.compile(r"\b(?:(?:station|stn|level)[ .#-]*(?:\d{1,2}|[iv]{1,3})[a-z]?|(?:[1248]|1[0-4])[rl]|3[ap])\b")
_NODE_WORDS = re.compile(r"\b(?:lymph\w*nodes?|l[nk]\d+|nodes?\d+|lymphknoten)\b")
_NODE_PLACES = re.compile(
    r"\b(?:(?:sub|pre)-?carinal|(?:para|pre)-?(?:tracheal|aortic|caval)|(?:inter)?aorto-?caval|porto?a?-?caval"
    r"|prevascular|ap window|aortopulmonary|supra-?clavicular|retrocrural|inguinal|axillary|obturator)\b"
)
_OTHER_THINGS = re.compile(r"\b(?:nodules?|mass|cyst|implant|deposit|hernia|rib|segment)\b")


def site_in(label: str) -> str:
    """Return the site that a label names, or "".

    >>> [site_in(label) for label in ("4R", "station 7", "subcarinal", "lung nodule near node", "T1")]
    ['lymph node', 'lymph node', 'lymph node', 'lung', '']
    """
    head = _BESIDE.split(label.casefold().replace("_", " "), maxsplit=1)[0]
    site = site_and_side(re.findall("[a-z]+", head))[0]
    if site == NODE or _NODE_WORDS.search(head):
        return NODE
    if _OTHER_THINGS.search(head):
        return "" if site in ("aorta", "vessel") else site
    if _NODE_PLACES.search(head) and site not in ("vessel", "lung", "bone", "soft tissue"):
        return NODE
    return NODE if _STATION.search(head) and site in ("", "mediastinum", "hilum", "axilla") else site

"""Tell the size of an organ or a vessel from the size of something in it.

A size is the organ's only if every word between the two is a known, harmless one. So a word that is not listed here
("wall", "vein", "hamartoma") leaves the size to be a lesion's.
"""

# ruff: noqa: SIM905 (word lists read better as text)
from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from medvlm_num.text.anatomy import NAMES_LESION, WORD
from medvlm_num.text.gaps import REACH
from medvlm_num.text.layout import Heading, ReportLayout
from medvlm_num.text.locating import Stated
from medvlm_num.text.mention import Mention

# With no verb to say otherwise, a smaller size ("Left kidney: 12 mm") is that of something in the organ.
MIN_ORGAN_MM = {"liver": 110, "spleen": 70, "kidney": 70, "gallbladder": 50, "stomach": 100, "heart": 90, "lung": 150}

_ORGANS = {
    "liver": r"liver|hepatic|hepatomegaly",
    "spleen": r"spleen|splenic|splenomegaly",
    "kidney": r"kidneys?|renal",
    "gallbladder": r"gall ?bladder|gb",
    "stomach": r"stomach|gastric",
    "aorta": r"aorta|aortic|aaa",
    "vena cava": r"(?:inferior )?vena cava|ivc",
    "main pulmonary artery": r"(?:main )?pulmonary (?:artery|arterial|trunk)(?: trunk)?|main pa|mpa",
    "heart": r"heart|cardiac|cardiomegaly",
    "lung": r"lungs?",
    "trachea": r"trachea|tracheal",
}
_ORGAN = re.compile(rf"\b(?:{'|'.join(f'({words})' for words in _ORGANS.values())})\b")
_TUBES = ("aorta", "vena cava", "main pulmonary artery", "trachea")
_SITES = frozenset({*_ORGANS, "vessel"})
_AXES = {
    "span": r"cranio-? ?caudal\w*|cephalo-?caud\w+|cc|span(?:s|ning)?|height|vertical\w*|superoinferior\w*",
    "short axis": r"short[ -]axis",
    "long axis": r"long[ -]axis",
    "length": r"lengths?|long(?:est)?|longitudinal\w*|bipolar|pole[ -]to[ -]pole",
    "depth": r"ap|antero-? ?posterior\w*|anterior[ -](?:to )?posterior|depth|deep|thick(?:ness)?",
    "width": r"transverse\w*|width|wide",
}
_AXIS = {name: re.compile(rf"\b(?:{words})\b") for name, words in _AXES.items()}
_ANY_AXIS = re.compile(rf"\b(?:{'|'.join(_AXES.values())})\b")
_BY_UNIT = {"mm2": "area", "mm3": "volume", "HU": "mean density"}
_HARMLESS = frozenset(
    "the its it this a an of in at to is are was were has have and with but there both each right left rt lt r l "
    "measure measures measured measuring measurement measurements size sized sizes diameter diameters diam caliber "
    "calibre dimension dimensions extent volume volumes area attenuation density mean average total overall estimated "
    "calculated max maximum maximal greatest largest widest axial coronal sagittal plane cross sectional outer up "
    "approx about around now again still today previous prior from compared versus vs than less more over under "
    "normal unremarkable enlarged enlargement large small smaller larger atrophic atrophy prominent borderline mild "
    "moderate marked severe massive stable unchanged increased decreased increase decrease new persistent known "
    "remains remain appears appear noted seen upper top limit limits within not otherwise homogeneous heterogeneous "
    "shape contour position morphology appearance smooth fatty steatotic steatosis cirrhotic low diffuse native "
    "distended hydropic contracted dilated dilation dilatation ectatic ectasia tortuous course reaching reaches "
    "non contrast noncontrast unenhanced parenchyma parenchymal which that "
    "lower shows shown show demonstrates interval since further slight some similar current for on as be found "
    "january february march april may june july august september october november december inspiratory expiratory "
    "imaging images image series study scan ct hu hounsfield units value patent nonaneurysmal echotexture".split()
)
_OF_AORTA = frozenset(
    "ascending asc descending desc thoracic abdominal abd infrarenal suprarenal juxtarenal infra proximal mid distal "
    "tubular portion segment aneurysm aneurysmal sac fusiform saccular atherosclerotic calcified".split()
)
_LEVELS = {
    "ascending aorta": re.compile(r"\basc(?:ending)?\b"),
    "descending aorta": re.compile(r"\bdesc(?:ending)?\b"),
    "abdominal aorta": re.compile(r"\b(?:abd(?:ominal)?|(?:infra|supra|juxta)-?renal|aaa)\b"),
    "thoracic aorta": re.compile(r"\bthoracic\b"),
}
_TWO_LEVELS = re.compile(r"ascending and (?:the )?descending (?:thoracic )?")
_BREAK = re.compile(r"[;,.(]|: (?=the )|\b(?:and|but|while|whereas|with)\b")
_VERB = re.compile(r"\b(?:is|are|measures?|measured|remains?|spans)\b")
_IS_SUBJECT = re.compile(rf"{_ORGAN.pattern}(?: [a-z]+)? {_VERB.pattern}")
_INSIDE = re.compile(r"\b(?:in|within|at|from|to) (?:the |both )?(?:right |left )?$")
_LEVEL_ASIDE = re.compile(r"\bat the level of (?:the )?[a-z ]*?(?=\b(?:is|meas\w+)\b|[,;:]|$)")
_OWN_TAIL = re.compile(r"[^,;.]*?(?=[,;.]|\b(?:and|but|with|without|which|compared|at the level)\b|$)")
_TAIL_OPENS = re.compile(
    r"$|\W|(?:in|on|at|for|as|to|or|from|versus|vs|across|each|previously|prior|today|now|respectively|bilaterally"
    r"|consistent|compatible|suggest\w+|unchanged|stable|max\w*|diameter|right|left|image|series)\b"
)
_PART = re.compile(r"\b(?:lobe|pole|segment|wall|root|arch|sinus\w*|sinotubular|annulus|neck|lumen|cortex|dome)\b")
_ENDS_IN_ARTICLE = re.compile(r"\ban?$")


def name_structures(sentence: Sequence[Stated], layout: ReportLayout, heading: Heading) -> None:
    """Set `structure` and `quantity` where a measurement is that of an organ or a vessel itself."""
    last: Mention | None = None
    organ = ""
    for mention, lead, trail in sentence:
        if not (mention.site in _SITES or organ or heading.names) or mention.kind in ("distance", "difference", "sum"):
            organ = ""
            continue
        opening, context = lead.opening, organ
        if mention is sentence[0][0] and heading.names and not _ORGAN.search(opening):
            start = mention.span[0]
            under_heading = layout.body[max(heading.names[0][0], start - REACH) : start]
            if not NAMES_LESION.search(under_heading.lower()):
                opening = heading.before(opening, start - lead.head_length).lower()
        organ, words = _subject(opening, trail.tail.words, context)
        if organ and mention.site in _SITES and len(_ORGAN.findall(opening)) > 1 and mention.site in _ORGANS:
            organ = mention.site  # "The liver and spleen measure 18 and 14 cm"
        elif organ and organ == context and mention.site in _ORGANS and lead.text in ("and", ",", ", and"):
            organ = mention.site
        carried = last if last and organ == context and not _ORGAN.search(words) else None
        if organ and (quantity := _quantity(mention, organ, words, carried)):
            mention.structure, mention.quantity = _structure(mention, organ, words, carried), quantity
            if organ == "aorta" and last and lead.text == "and" and _TWO_LEVELS.search(sentence[0][1].opening):
                mention.structure = "descending aorta"
            mention.site = mention.site or (organ if organ in ("aorta", "kidney") else "")
            last = mention
        else:
            organ = ""


@lru_cache(maxsize=2**12)
def _subject(opening: str, tail: str, context: str) -> tuple[str, str]:
    """Return the organ that a size between `opening` and `tail` belongs to, and the words that describe the size."""
    opening = _LEVEL_ASIDE.sub("", re.sub(r"\([^()]*\)", "", opening)).strip()
    own = _OWN_TAIL.match(tail)
    tail = own[0].strip() if own else ""
    following = _ORGAN.search(tail)
    # "a 4.5 cm ascending aortic aneurysm"
    if following and not _TAIL_OPENS.match(re.sub("^(?:right|left) ", "", tail)):
        organ = _name(following)
        phrase = re.split(r"\(|\b(?:is|on|at|extend\w+|below|above)\b", tail)[0]
        of_lesion = opening == "," and not context and organ not in _TUBES  # "cyst 12 mm, 10 HU left kidney"
        return (organ, phrase) if _harmless(phrase, organ) and not of_lesion else ("", "")
    named = list(_ORGAN.finditer(opening))
    organ = _name(named[-1]) if named else context
    first = _first_of_list(opening, named)
    start = max((cut.end() for cut in _BREAK.finditer(opening, 0, first)), default=0)
    if not named and context:  # What is left of the last size's words names that size's axis.
        start = max((cut.end() for cut in _BREAK.finditer(opening)), default=0)
        if NAMES_LESION.search(opening) or not _harmless(
            opening[start:] if start else opening.rpartition(" ")[2], organ
        ):
            return "", ""
    clause = opening[start:]
    if not organ or not _harmless(clause, organ) or (named and _INSIDE.search(opening, 0, first)):
        return "", ""
    if named and NAMES_LESION.search(opening, 0, start) and not _VERB.search(clause) and organ not in _TUBES:
        return "", ""
    if not (_TAIL_OPENS.match(tail) or _ANY_AXIS.match(tail) or (tail and _harmless(tail, organ))):
        return "", ""
    plain_tail = _ANY_AXIS.sub("", tail)
    if organ == "aorta":
        plain_tail = plain_tail.replace("segment", "")
    if NAMES_LESION.search(tail) or _PART.search(plain_tail) or (_ENDS_IN_ARTICLE.search(clause) and not tail):
        return "", ""
    if organ == "main pulmonary artery" and re.search(r"\b(?:right|left|rt|lt)\b", clause):
        return "", ""
    return organ, f"{clause} {tail}"


def _first_of_list(opening: str, named: Sequence[re.Match[str]]) -> int:
    """Return where the last organ's name starts, or the list that it ends, as in "the liver and spleen"."""
    start = named[-1].start() if named else 0
    for match in reversed(named[:-1]):
        if opening[match.end() : start] in (" and ", " and the ", ", "):
            start = match.start()
    both = _TWO_LEVELS.search(opening, 0, start)
    return both.start() if both else start


def _name(match: re.Match[str]) -> str:
    return list(_ORGANS)[(match.lastindex or 1) - 1]


def _harmless(phrase: str, organ: str) -> bool:
    words = WORD.findall(_ANY_AXIS.sub("", _ORGAN.sub("", phrase)))
    return all(word in _HARMLESS or word.endswith("ly") or (organ == "aorta" and word in _OF_AORTA) for word in words)


def _quantity(mention: Mention, organ: str, words: str, carried: Mention | None) -> str:
    """Return "" if the size cannot be the organ's own, or is an aneurysm's length."""
    if mention.unit != "mm":
        return _BY_UNIT[mention.unit]
    axis = next((name for name, pattern in _AXIS.items() if pattern.search(words)), "")
    several = len(mention.values) > 1 and mention.kind != "range"
    if organ in _TUBES:
        if not several and (axis in ("span", "length") or "thick" in words):
            return ""
        if several or organ == "aorta" or not axis:
            return "size" if len(mention.values) > 2 else "diameter"
        return "diameter" if organ == "main pulmonary artery" else axis
    subject = _IS_SUBJECT.search(words) or carried or (axis in ("width", "depth") and _ORGAN.search(words))
    if not subject and max(mention.values) < MIN_ORGAN_MM[organ]:
        return ""
    if several:
        return "size"
    if not axis and carried and carried.unit == "mm":
        return carried.quantity
    return "length" if organ == "kidney" and axis in ("", "long axis") else axis or "size"


def _structure(mention: Mention, organ: str, words: str, carried: Mention | None) -> str:
    if organ == "aorta":
        level = next((name for name, pattern in _LEVELS.items() if pattern.search(words)), "")
        return level or (carried.structure if carried else organ)
    return f"{mention.side} {organ}" if organ in ("kidney", "lung") and mention.side in ("left", "right") else organ

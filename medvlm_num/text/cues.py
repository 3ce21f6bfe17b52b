"""What the words next to a quantity say of it: when it was measured, how exactly, and whether it is a finding.

Phrases come in lower case with single spaces. A pattern runs only if one of its key words is there.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import IntEnum, auto


class Cue(IntEnum):
    """A thing that the words before or after a quantity can say."""

    EARLIER = auto()  # "previously 8 mm", "8 mm on the prior study"
    COMPARED = auto()  # "versus 8 mm": earlier, if another size came first
    DATED = auto()
    FROM = auto()
    NOW = auto()
    CHANGED = auto()
    CHANGED_TO = auto()
    RANGING = auto()
    BETWEEN = auto()
    RESOLVED = auto()
    OF_EARLIER_STUDY = auto()  # "8 mm on image 40 of the prior study"
    RESPECTIVELY = auto()
    NO_FINDING = auto()  # A scan setting or a normal limit.
    DOSE = auto()
    DISTANCE = auto()
    DIFFERENCE = auto()
    SUM = auto()
    NEGATED = auto()
    CONDITION = auto()  # "if it exceeds 8 mm"
    RULE = auto()  # "nodules under 6 mm need no follow-up": a condition, if the size is a bound or a range


_STUDY = r"(?:study|studies|exam\w*|scan|ct|mri?|pet|imaging|ultrasound|report|measurement)"
_DATE = (
    r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}/(?:19|20)\d\d|(?:19|20)\d\d\b|xxxx"
    r"|(?:\d{1,2} )?(?:jan|feb|mar(?:ch|\b)|apr|may\b|jun[e ]|jul|aug\b|august|sep(?:\b|tem)|oct[o ]|nov[e ]|dec[e ]))"
)
_THEN = (
    r"(?:(?:on|in|at) (?:the |a |an |his |her )?(?:most recent )?(?:prior|previous|last|earlier|baseline|initial"
    r"|comparison|preceding|outside)\b(?! (?:\w+ )?(?:site|surg|resect|biops|follow|tumou?r|oper|radia))"
    r"|last (?:year|month|time)"
    r"|(?:\w+[ -]){1,2}(?:days?|weeks?|months?|years?) (?:ago|earlier|before|prior|previously))"
)
_THEN_WORDS = "prior previous previously last earlier baseline initial comparison preceding outside ago before "
_MEASURED = r"(?:measur(?:ed|ing)|was|were|reported|(?:size|diameter|measurement|value)s?(?: of| was)?)"
_ROUGHLY = r"(?:[ :,=~<>≈(]|approx\w*\.?|about|around|up to|only|just|at|as|to be|less than|an?\b){0,12}+$"
_CHANGE_WORDS = (
    "increase increased increasing increases decrease decreased decreasing decreases enlarged enlarging enlargement "
    "grown grew growing growth shrunk shrank shrunken shrinkage reduced reduction regressed regression progressed "
    "progression diminished changed expanded improved dropped smaller larger"
)
_CHANGED = rf"\b(?:{_CHANGE_WORDS.replace(' ', '|')})\b"
_SETTING_WORDS = (
    "slice slices section sections collimation reconstruction reconstructions intervals increments cuts images "
    "reformats reformations mip mips slab voxel voxels pixel pixels isotropic fov detector detectors"
)
_DRUG_WORDS = (
    "contrast omnipaque isovue optiray visipaque ultravist iohexol iopamidol iopromide iodixanol iomeron gadolinium "
    "saline lidocaine marcaine bupivacaine xylocaine dye barium bolus gastrografin lipiodol solution syringe oxygen "
    "crystalloid injected injection administered administration infused infusion instilled dose received given"
)
_DRUG = rf"\b(?:{_DRUG_WORDS.replace(' ', '|')})\b"
_RULE_WORDS = (
    "recommended recommend recommends recommendation recommendations advised indicated guideline guidelines "
    "fleischner criteria defined considered required needed warranted reserved"
)
_DIRECTIONS = "proximal distal superior inferior anterior posterior lateral medial cranial caudal cephalad deep"

# Each rule is a cue, the words of which at least one must be present, and a pattern.
_RULES_BEFORE = (
    (
        Cue.EARLIER,
        "previously formerly prior previous prev earlier before initially originally baseline auparavant previamente "
        "zuvor contre",
        r"\b(?:previously|formerly|prior|previous|prev\.?|earlier|before|initially|originally|baseline|auparavant"
        rf"|previamente|zuvor|contre)(?: {_STUDY})?(?:,? (?:it |this |they |which )?(?:had )?{_MEASURED})?{_ROUGHLY}",
    ),
    (
        Cue.EARLIER,
        "measured was were showed demonstrated revealed been used",
        rf"(?:(?:^(?:previously|formerly|initially|originally)(?! \w+(?:ed|en)\b)|(?<!than )\b{_THEN})"
        r"(?:[^,;]{0,30},)?[^,;]{0,50}\b(?:measured|was|were)"
        rf"|(?<!to the )(?<!with the )\b(?:prior|previous|earlier|baseline) {_STUDY}[^,;]{{0,24}}"
        r" (?:(?:showed|demonstrated|revealed)(?:(?! now)[^,;]){0,50}?|measured)"
        r"|\b(?:prior|previous|earlier|baseline)\b[^,;]{0,40}, (?:it|this|they) (?:measured|was|were)"
        r"|\b(?:when|where|which time) (?:it|this|they) (?:measured|was|were)"
        rf"|\bhad been|\bhad measured|\bused to (?:be|measure)){_ROUGHLY}",
    ),
    (
        Cue.EARLIER,
        "showed demonstrated revealed described reported measured",
        r"(?<!to )(?<!with )(?<!to the )(?<!with the )(?<!today.s )(?<!current )(?<!this )"
        rf"\b(?:{_STUDY}(?: \w+)? (?:of |from |dated |on |in )?{_DATE}"
        rf"|outside {_STUDY})[^,;]{{0,16}} (?:showed|demonstrated|revealed|described|reported"
        rf"|measured)\b[^,;]{{0,50}}$",
    ),
    (Cue.EARLIER, "measured was were", rf"^(?:on|in) {_DATE}[^;]{{0,50}} (?:measured|was|were){_ROUGHLY}"),
    (Cue.EARLIER, "prior previous baseline", rf"^(?:prior|previous|baseline) {_STUDY}[^:a-z]{{0,16}}:(?!.* now )"),
    (Cue.EARLIER, "up down", rf"\b(?:up|down) from{_ROUGHLY}"),
    (
        Cue.COMPARED,
        "from compared comparison versus vs was",
        r"(?:(?<!ing )\bfrom|(?<=asing )from|\b(?:compared|comparison) (?:to|with)"
        r"|\bversus|\bvs\.?|(?:^|[(,;] ?)(?:it |which )?was)"
        rf"(?: (?:an? |the |its )?(?:prior|previous|initial|baseline)(?: \w+(?: of)?)?)?{_ROUGHLY}",
    ),
    (Cue.FROM, "from", rf"(?<!arising )(?<!ating )\bfrom(?: an? (?:\w+ )?(?:size|diameter) of)?{_ROUGHLY}"),
    (
        Cue.NOW,
        "now currently today presently",
        r"\b(?:now|currently|today|presently)\b,?(?! (?:with|contain|show|demonstrat|has an? |there))[^,;]{0,40}$",
    ),
    (Cue.NOW, "current present", rf"\b(?:current|present) {_STUDY}\b[^;]{{0,40}}$"),
    (Cue.CHANGED, _CHANGE_WORDS, ""),
    (
        Cue.CHANGED_TO,
        _CHANGE_WORDS,
        rf"(?:\b(?:ha[sd]|have|is|was) (?:\w+ ){{0,2}}{_CHANGED}[^;]{{0,30}} (?:to|measur\w+)"
        rf"|{_CHANGED}(?: in \w+)? to){_ROUGHLY}",
    ),
    (Cue.DIFFERENCE, _CHANGE_WORDS, rf"{_CHANGED} (?:in \w+ )?by{_ROUGHLY}|\b(?:..crease|growth) of{_ROUGHLY}"),
    (Cue.RANGING, "from", rf"\b(?:rang|var[yi]|measur|extend)\w*(?: in \w+)? from{_ROUGHLY}"),
    (Cue.BETWEEN, "between", rf"\bbetween{_ROUGHLY}"),
    (
        Cue.NO_FINDING,
        "slice section collimation view fov dfov sfov voxel pixel resolution resolutions bar bars uncertainty window "
        "ww wl loss output increment feed interval",
        r"\b(?:(?:slice|section) (?:thickness|width|spacing|interval|gap)|collimation|field of view|[ds]?fov"
        r"|increment|table feed|^interval(?=:)"
        r"|(?:voxel|pixel) size|(?:image|spatial|plane) resolutions?|scale bars?|bar(?= ?[=:])"
        r"|window (?:width|level|cent\w+)|w[wl]|uncertainty|blood loss|urine output)"
        rf"(?: of| was| is)?{_ROUGHLY}",
    ),
    (
        Cue.NO_FINDING,
        "normal normally nl n reference ref limit limits",
        r"(?:(?:[(\[]|; ?|, (?=normal ?[<:≤]))(?:normal(?:ly)?|nl|n(?= ?[<:])|reference|ref\.?)"
        r"(?: (?:values?|range|limit|size|diameter))?|\b(?:upper|lower) limits?(?: of normal)?(?! at)"
        r"|\bnormal (?:values?|range|limit))(?: is| of| being)?"
        rf"(?:[ :,]*(?:[≤≥]|below|under|above|over|(?:greater|more) than))?{_ROUGHLY}",
    ),
    (
        Cue.NO_FINDING,
        _SETTING_WORDS + " reconstructed reformatted acquired scanned reconstruction",
        r"(?:\b(?:reconstructed|reformatted|acquired|scanned|(?:images|slices|sections) (?:were "
        r"|are )?(?:obtained|made))"
        r"(?: [a-z]+){0,6} (?:at|with|using|every|to|in)|\b(?:reconstructions?|reformats|reformations|slices|sections)"
        r"(?: (?:at|of|every)|:)|\breconstruction (?:interval|thickness)(?: of|:)?)"
        rf"(?: an?)?(?: (?:thickness|interval)s? of)?{_ROUGHLY}",
    ),
    (
        Cue.CONDITION,
        "if unless case should when once considered recommended indicated threshold cutoff cut criterion criteria",
        r"(?:(?<!unclear )(?<!uncertain )\b(?:if|unless|in case of|should (?:it|this|they|the|any))\b"
        r"|\b(?:when|once)\b[^,;]{0,40}\b(?:reach|exceed|grow)(?:e?s)?\b)(?:[^,;.()]"
        r"|\.(?! )){0,80}(?<!\bthe)(?<!\bthis)$"
        r"|\b(?:considered|recommended|indicated) (?:at|above|from)$"
        rf"|\b(?:threshold|cut-? ?off|criterion|criteria(?= of))(?: for(?: [a-z-]+){{1,3}}?)?(?: of"
        rf"| is)?[ (≥≤]*{_ROUGHLY}",
    ),
    (
        Cue.RULE,
        _RULE_WORDS,
        rf"\b(?:{_RULE_WORDS.replace(' ', '|')})\b[^;]*\b(?:for|in|as|at)\b(?! (?:the|this|these)\b)[^,;]{{0,60}}$"
        r"|\b(?:criteria|guidelines?)\W*$",
    ),
    (Cue.RULE, "for", r"^for (?!example|instance|the\b|this\b)[^,;]{0,60}$"),
    (Cue.DOSE, _DRUG_WORDS + " mg mgi g", rf"(?:{_DRUG}[^;]{{0,24}}|gi? ?/)$"),
    (Cue.SUM, "sum sld sod", r"\b(?:sum|sld|sod)\b[^;]{0,60}$"),
    (Cue.DISTANCE, "distance depth margin", rf"\b(?:distance|at a depth) of{_ROUGHLY}"),
    (Cue.NEGATED, "no", r"\bno\b(?:(?!\b(?:and|but|with|change|growth|increase|longer|except|other than)\b)[^,;:(])*$"),
)
_RULES_AFTER = (
    (
        Cue.EARLIER,
        _THEN_WORDS + "formerly initially originally",
        r"^[ (]*(?:in (?:\w+[ -]){0,2}(?:size|diameter|dimension|axis) )?(?:\([^()]*\) )?(?:(?:when )?measured )?"
        rf"(?:(?<!\()(?:previously|formerly|before|earlier|prior|initially|originally)(?:[,.;)]| and\b| to$| \(|\.?$)"
        rf"|{_THEN}|(?:before|prior to) (?:treatment|therapy|chemo))",
    ),
    (Cue.DATED, "on in", rf"^(?:on|in) (?:the )?(?:{_STUDY} (?:of |from |dated )?)?{_DATE}"),
    (
        Cue.NOW,
        "now currently today current present",
        r"^(?:now|currently|today|[oi]n (?:the )?(?:current|present))\b(?! ?$)",
    ),
    (
        Cue.RESOLVED,
        "resolved longer disappeared resected removed",
        r"\b(?:has|have|is|are) (?:\w+ )?(?:resolved|no longer|disappeared|been re)",
    ),
    (
        Cue.NO_FINDING,
        _SETTING_WORDS + " view bar",
        r"^[ -]*(?:(?:thick|thin|axial|coronal|sagittal|contiguous|helical|transverse|reconstructed|reformatted|ct|hrct"
        r"|and|mr\w*|t[12]w?|mpr|(?:non-?|un)?(?:contrast|enhanced))[ ,-]+){0,6}"
        rf"(?:{_SETTING_WORDS.replace(' ', '|')}|field of view|scale bar)\b"
        r"(?![ :#]{0,3}\d| (?:no|numbers?|location)\b| thickness (?:of|was))",
    ),
    (Cue.CONDITION, "threshold cutoff cut criterion", r"^[ -]*(?:[a-z-]+ )?(?:threshold|cut-? ?off|criterion)"),
    (
        Cue.RULE,
        "need needs require requires warrant warrants should considered",
        r"^(?:(?!which|that|and)[a-z-]+ ){0,6}(?:needs?|requires?|warrants?|should|(?:is|are) considered)\b",
    ),
    (Cue.OF_EARLIER_STUDY, _THEN_WORDS, ""),
    (Cue.RESPECTIVELY, "respectively", "^,? ?respectively"),
    (Cue.DOSE, _DRUG_WORDS, rf"^[^,;]{{0,40}}{_DRUG}"),
    (
        Cue.DISTANCE,
        "above below from beyond away apart beneath behind past " + _DIRECTIONS,
        r"^(?:(?:above|below|from(?! (?:the |an? )?(?:prior|previous|initial|baseline|anterior to|\d))"
        r"|beyond|beneath|behind|past) (?!a?$)"
        rf"|away|apart|(?:{_DIRECTIONS.replace(' ', '|')}) (?:to|of|from) (?!anterior|posterior|inferior))",
    ),
)
_QUALIFIER = re.compile(
    r"(?:(up to|at most)|([<≤]=?|\b(?:(?:less|smaller) than(?: or equal to)?|under|below|sub-?))"
    r"|((?<!-)[>≥]=?|\b(?:(?:more|greater|larger) than(?: or equal to)?|over|at least|exceeding))"
    r"|([~∼≈]|\b(?:approx\w*\.?|about|around|roughly|nearly|almost|environ|unos|ca\.?)))$"
)
_QUALIFIERS = ("", "up to", "<", ">", "~")

Cues = frozenset[Cue]
NO_CUES: Cues = frozenset()


class _Rules:
    def __init__(self, rules: Sequence[tuple[Cue, str, str]]) -> None:
        self._by_word: dict[str, list[tuple[Cue, re.Pattern[str]]]] = {}
        for cue, words, pattern in rules:
            for word in words.split():
                self._by_word.setdefault(word, []).append((cue, re.compile(pattern)))

    def apply(self, phrase: str, words: Sequence[str]) -> Cues:
        keys = self._by_word.keys() & words
        if not keys:
            return NO_CUES
        return frozenset(cue for key in keys for cue, pattern in self._by_word[key] if pattern.search(phrase))


_BEFORE, _AFTER = _Rules(_RULES_BEFORE), _Rules(_RULES_AFTER)


def cues_before(phrase: str, words: Sequence[str]) -> tuple[Cues, str]:
    """Return the cues in the phrase that leads to a quantity, and its qualifier: "~", "<", ">", "up to" or ""."""
    qualifier = _QUALIFIER.search(phrase, max(len(phrase) - 26, 0))
    return _BEFORE.apply(phrase, words), _QUALIFIERS[qualifier.lastindex or 0] if qualifier else ""


def cues_after(phrase: str, words: Sequence[str]) -> Cues:
    """Return the cues in the phrase that follows a quantity."""
    return _AFTER.apply(phrase, words)

"""Give each measurement of a sentence its site, side, series and image."""

from __future__ import annotations

import re
from collections.abc import Sequence

from medvlm_num.text.anatomy import NAMES_LESION, NODE, WORD, sites_and_sides
from medvlm_num.text.cues import Cue
from medvlm_num.text.gaps import Gap
from medvlm_num.text.layout import Heading, ReportLayout
from medvlm_num.text.mention import Mention
from medvlm_num.text.places import StatedPlace, place_of
from medvlm_num.text.references import Reference

Stated = tuple[Mention, Gap, Gap]  # A measurement, with the gaps before and after it.

_LISTING = ("and", ",", ", and", "&")
_SIZE_LEADS = re.compile(r"(?:^|\b(?:an?|another|new|stable|unchanged|e\.g\.|example|including)[, ]*)$")
_SIDE_FOLLOWS = re.compile(r"(?:\([^()]*\) )?(?:in (?:[a-z-]+ ){1,2})?(?:(?:on|in) the |\()(?:right|left)\b")
_ASIDE = re.compile(r"\b(?:with|and|but|extend\w+)\b")
# The next size is another axis or a part of the same lesion. "#" stands for it.
_SAME_LESION = re.compile(r"^in (?:[a-z-]+ ){1,2}(?:and|by) # in|(?:mean|average)[a-z ]* #|# (?:solid )?component")
_LIST_BREAK = re.compile(r",? and |, ")
_NODE_SITES = ("", "mediastinum", "hilum", "axilla", "retroperitoneum", "peritoneum", "aorta", "vessel", "trachea")


def locate(sentence: Sequence[Stated]) -> None:
    """Read what the sentence itself says, sharing it between the measurements of one finding."""
    if not any(lead.head.named or trail.tail.named for _, lead, trail in sentence):
        return
    last = None
    for mention, lead, trail in sentence:
        _read_own(mention, lead.head, trail.tail)
        if last:
            _share(last, mention, lead, trail)
        last = mention
    if len(sentence) > 1:
        _pair_lists(sentence)
        _pair_between_commas(sentence)
    for mention, lead, trail in sentence:
        mention.site = mention.site or trail.tail.hint or lead.head.hint


def locate_by_layout(sentence: Sequence[Stated], layout: ReportLayout, heading: Heading) -> None:
    """Fill in what the sentence leaves to its template's other lines, its table's row, or its heading."""
    if not (layout.entries or layout.series or heading.site or heading.side):
        return
    for mention, lead, trail in sentence:
        if cell := layout.cell_at(mention.span[0]):
            mention.prior = mention.prior or cell.earlier
            mention.sentence = heading.before(cell.entry.words, cell.entry.start)
            place = cell.entry.place
            mention.site, mention.side = mention.site or place.site or place.hint, mention.side or place.side
            if cell.is_size and (place.references or mention.prior):
                mention.series = mention.image = None  # What was read may come from the next entry.
                _refer(mention, place_of(cell.words).references)
            if mention.image is None and not mention.prior:
                _refer(mention, place.references)
        if mention.image is not None and mention.series is None and not mention.prior:
            mention.series = layout.series_at(mention.span[0])
        guessed = mention.site in (trail.tail.hint, lead.head.hint) and not (trail.tail.site or lead.head.site)
        if heading.site == NODE and mention.site in _NODE_SITES and not _names_other_lesion(lead.head, trail.tail):
            mention.site = NODE
        elif heading.site != NODE and (not mention.site or (guessed and mention.site != NODE)):
            mention.site = heading.site or mention.site
        if not mention.side and heading.site in ("", mention.site):
            mention.side = heading.side


def _names_other_lesion(head: StatedPlace, tail: StatedPlace) -> bool:
    return any(
        not word.startswith(("mass", "target", "lesion")) for word in NAMES_LESION.findall(head.words + tail.words)
    )


def _read_own(mention: Mention, head: StatedPlace, tail: StatedPlace) -> None:
    first, second = head, tail
    if (tail.site or tail.side) and (head.site or head.side) and _SIZE_LEADS.search(head.words):
        first, second = tail, head  # "a 2 cm adrenal nodule" names its site after the size
    mention.site = first.site or second.site
    if second.site == NODE and (second is tail or not NAMES_LESION.search(tail.words)):
        mention.site = NODE
    other_organ = first is tail and tail.site and head.site not in ("", tail.site, mention.site)
    mention.side = first.side or ("" if other_organ else second.side)
    if tail.side and (mention.side == "both" or _SIDE_FOLLOWS.match(tail.words)):
        mention.side = tail.side
    if head.references:
        nearest = sorted(head.references, key=lambda reference: -reference.start)
        aside = tail.references and _ASIDE.search(tail.words, 0, tail.references[0].start)
        _refer(mention, (*nearest, *tail.references) if aside else (*tail.references, *nearest))
    elif tail.references:
        _refer(mention, tail.references)


def _refer(mention: Mention, references: Sequence[Reference]) -> None:
    """Take the first image, and failing a series of its own, one that is named alone."""
    if len(references) == 1 and not references[0].earlier:
        mention.series, mention.image = references[0].series, references[0].image
    elif references := [reference for reference in references if mention.prior or not reference.earlier]:
        chosen = next((reference for reference in references if reference.image is not None), references[0])
        alone = next((reference.series for reference in references if reference.image is None), None)
        mention.series, mention.image = alone if chosen.series is None else chosen.series, chosen.image


def _share(last: Mention, mention: Mention, lead: Gap, trail: Gap) -> None:
    if (
        mention.prior
        and {last.side, mention.side} == {"left", "right"}
        and Cue.EARLIER not in lead.before[0] | trail.after
    ):
        mention.prior = False  # "5 mm on the right versus 3 mm on the left"
    if mention.image is not None and mention.series is None and last.prior == mention.prior:
        mention.series = last.series
    one_finding = last.prior != mention.prior or last.unit != mention.unit or lead.text in _LISTING
    if not (mention.site or mention.side):
        mention.site, mention.side = last.site, last.side if one_finding or mention.image is None else ""
    elif one_finding and not (last.site or last.side):
        last.site, last.side = mention.site, mention.side
    elif last.site == NODE and mention.site in _NODE_SITES and not _names_other_lesion(lead.head, trail.tail):
        mention.site = NODE
    elif not mention.site and not NAMES_LESION.search(lead.head.words + trail.tail.words):
        mention.site = last.site  # "14 mm on the right and 12 mm on the left"
    if (
        last.image is None
        and mention.image
        and not mention.prior
        and _SAME_LESION.search(f"{lead.text} # {trail.tail.words}")
    ):
        last.series, last.image = mention.series, mention.image
    if last.prior != mention.prior or last.unit != mention.unit:
        if last.image is None and not last.prior and Cue.OF_EARLIER_STUDY not in trail.after:
            last.series, last.image = mention.series, mention.image
        elif mention.image is None and not mention.prior and not (last.prior and "," in lead.text.rpartition(")")[2]):
            mention.series, mention.image = last.series, last.image


def _pair_lists(sentence: Sequence[Stated]) -> None:
    """Deal a list of images or sites out to a list of sizes, as in "5 and 8 mm (images 10 and 20)"."""
    runs: list[list[Stated]] = []
    for stated in sentence:
        mention, lead, _ = stated
        if runs and lead.text in _LISTING and runs[-1][-1][0].prior == mention.prior:
            runs[-1].append(stated)
        else:
            runs.append([stated])
    for run, following in zip(runs, [*runs[1:], None], strict=True):
        if len(run) == 1:
            continue
        mentions, head, tail = [mention for mention, _, _ in run], run[0][1].head, run[-1][2].tail
        references = tail.references or head.references
        if not references and following and following[0][0].prior:  # "9 and 7 mm, previously 6 and 5 mm (3:4, 3:9)"
            trail = following[-1][2]
            references = () if Cue.OF_EARLIER_STUDY in trail.after else trail.tail.references
        _deal_images(mentions, references)
        _deal_sites(mentions, head, tail)
    # "a 5 mm nodule on the right and an 8 mm nodule on the left (images 10 and 20)"
    sizes = [mention for mention, _, _ in sentence if mention.unit == "mm" and not mention.prior]
    cited = [place.references for _, lead, trail in sentence for place in (lead.head, trail.tail) if place.references]
    at_ends = sentence[0][1].head.references, sentence[-1][2].tail.references
    if len(cited) == 1 and len(cited[0]) == len(sizes) > 1 and cited[0] in at_ends:
        _deal_images(sizes, cited[0])


def _pair_between_commas(sentence: Sequence[Stated]) -> None:
    """In "4 mm, image 11, 6 mm, image 25" only the two ends show whether an image comes before its size or after."""
    if not all(lead.text.endswith(",") for _, lead, _ in sentence[1:]):
        return
    places = [sentence[0][1].head, *(place_of(lead.text) for _, lead, _ in sentence[1:]), sentence[-1][2].tail]
    for name in ("references", "site", "side"):
        named = [bool(getattr(place, name)) for place in places]
        if all(named[1:-1]) and named[0] != named[-1]:
            for (mention, _, _), place in zip(sentence, places[:-1] if named[0] else places[1:], strict=True):
                if name == "references":
                    _refer(mention, place.references)
                elif getattr(place, name) != "both" and not (name == "site" and mention.site == NODE):
                    setattr(mention, name, getattr(place, name))


def _deal_images(mentions: Sequence[Mention], references: Sequence[Reference]) -> None:
    """One image serves all. Lists of different lengths cannot be paired, and give no image."""
    images = [r for r in references if r.image is not None and (mentions[0].prior or not r.earlier)]
    if images:
        for n, mention in enumerate(mentions):
            mention.series = mention.image = None
            if len(images) in (1, len(mentions)):
                mention.series, mention.image = images[n % len(images)][:2]


def _deal_sites(mentions: Sequence[Mention], head: StatedPlace, tail: StatedPlace) -> None:
    for place in (head, tail):
        items = [sites_and_sides(WORD.findall(item)) for item in _LIST_BREAK.split(place.words)]
        for name, lists in (("site", [item[0] for item in items]), ("side", [item[1] for item in items])):
            named = [NODE if NODE in found else found[-1] for found in lists if found and found != ["both"]]
            for n, mention in enumerate(mentions):
                if name == "site" and place.site == NODE:
                    mention.site = NODE
                elif len(named) == len(mentions) or (len(set(named)) == 1 and not getattr(mention, name)):
                    setattr(mention, name, named[n % len(named)])
                elif len(set(named)) > 1:
                    setattr(mention, name, "")

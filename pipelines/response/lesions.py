"""Read lesion sizes from a user's table, or from our own results."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, count
from pathlib import Path

from dicom_tools import InputError, Series
from medvlm_num.study.identity import difference
from medvlm_num.text import NODE, Row, Table, name_key, read_table
from pipelines.response.recist import Visit, assess_response
from pipelines.response.time_points import LEFT_OUT, OUTSIDE, DatedLesion
from pipelines.results import ResultFolder, Store, StudyResult, is_result_folder
from pipelines.results.restating import REJECTED
from pipelines.results.sites import site_in

COLUMNS = ("patient", "date", "lesion", "node", "long_mm")
MAX_SIZE_MM = 1000

_STATES_IN_WORDS = {
    **dict.fromkeys(("tstm", "too small", "too small to measure"), "too small"),
    **dict.fromkeys(("gone", "absent", "resolved"), "gone"),
    **dict.fromkeys(("present", "non-cr/non-pd"), "present"),
    **dict.fromkeys(("progressed", "progression", "unequivocal progression", "pd"), "progressed"),
    **dict.fromkeys(("ne", "not evaluable", "not measured", "not found", "missing"), ""),
}


@dataclass(frozen=True)
class _Ours:
    """A row of our own results.

    Attributes:
        uid: What makes it the same lesion on other dates and in other folders.
        earlier: The date and the two axes that follow-up recorded for its earlier self.
    """

    lesion: DatedLesion
    uid: str
    earlier: tuple[str, float | None, float | None] | None


def patient_response(results: Iterable[StudyResult]) -> list[Visit]:
    """Return the response at each time point of one patient's studies."""
    return assess_response(_joined(list(_stored(results))))


def read_lesions(*paths: str | Path) -> list[DatedLesion]:
    """Read lesion tables; or our own results, each as its folder or its measurements.csv.

    Names match whatever their case, spacing and punctuation. In our own results a lesion is known by its tracking
    UID, RECIST's limits choose the targets that no one has chosen, and no lesion is new until someone says so.
    """
    folders = [path for path in paths if is_result_folder(path)]
    files = [Path(path) / "measurements.csv" if Path(path).is_dir() else path for path in paths if path not in folders]
    tables = [read_table(file, required=COLUMNS, what="the lesion table") for file in files]
    ours, *mixed = {"tracking_uid" in table and "status" in table for table in tables} | {True for _ in folders}
    if mixed:
        raise InputError("give either medvlm's results or lesion tables of your own: they name lesions differently")
    if ours:
        sources = [_from_store(ResultFolder(folder).store) for folder in folders]
        lesions = _joined(_across(sources + [(list(_tabled(table)), {}) for table in tables]))
    else:
        lesions = _users_lesions([row for table in tables for row in table])
    if all(lesion.state == LEFT_OUT for lesion in lesions):
        raise InputError("there are no lesions in that table or folder")
    if not any(lesion.patient and lesion.date for lesion in lesions):
        raise InputError("a scan has no patient ID or date, as in NIfTI: fill them in a copy of measurements.csv")
    return lesions


def _state(state: str, *, kind: str, site: str, quoted: bool, rejected: bool, outcome: str) -> str:
    """Normal anatomy and vessels are measured like lesions, but never count. A point that was unusable has no kind."""
    if rejected or (not state and (kind not in ("lesion", "") or (quoted and site in ("aorta", "vessel")))):
        return LEFT_OUT
    return state or {"gone": "gone", OUTSIDE: OUTSIDE}.get(outcome, "")


def _stored(results: Iterable[StudyResult]) -> Iterator[_Ours]:
    for result in results:
        study, signer = result.study, result.signature.author if result.signature else ""
        for entry in result.entries:
            if not (known := entry.lesion):
                continue
            finding, change = entry.finding, entry.finding.change
            long_mm, short_mm = (m.value if m else None for m in (finding.long_axis, finding.short_axis))
            facts = {"kind": finding.kind, "site": known.site, "outcome": change.outcome if change else ""}
            lesion = DatedLesion(
                *(study.patient, study.date, known.name, known.node, long_mm, short_mm, known.target),
                doubtful=entry.needs_review,
                new=known.new,
                site=known.site,
                state=_state(entry.state, **facts, quoted=bool(finding.reported), rejected=finding.has(REJECTED)),
                quoted_mm=finding.reported.values_mm[0] if finding.reported and finding.reported.values_mm else None,
                visit=result.visit,
                baseline=result.baseline,
                person=study.patient_key,
                study=study.key,
                signed_by=signer,
            )
            earlier = change and (change.prior_date, change.prior_long_mm, change.prior_short_mm)
            yield _Ours(lesion, entry.id, earlier or None)


def _from_store(store: Store) -> tuple[list[_Ours], dict[str, list[Series]]]:
    patients = store.patients_with_lesions()
    return [row for patient in patients for row in _stored(store.patient(patient))], patients


def _tabled(table: Table) -> Iterator[_Ours]:
    for row in (row for row in table if row["tracking_uid"]):
        facts = {name: row[name].casefold() for name in ("kind", "site", "outcome")}
        state = _state(_state_cell(row), **facts, quoted=bool(row["reported_long_mm"]), rejected=row["counts"] == "no")
        lesion = replace(
            _lesion(row, row["patient"], row.date("date").isoformat() if row["date"] else ""),
            target=row.flag("target"),
            new=row.flag("new"),
            state=state,
            doubtful=name_key(row["status"]) == "review" or (state == "gone" and not (row["decision"] or row["state"])),
            quoted_mm=_size(row, "reported_long_mm"),
            # A volume file names no patient, so there the ID is one that a user has filled in.
            person=row["patient_key"] if re.fullmatch(r"[\d.]+", row["study"]) else "",
        )
        sizes = _size(row, "prior_long_mm"), _size(row, "prior_short_mm")
        earlier = (row.date("prior_date").isoformat(), *sizes) if row["prior_date"] else None
        yield _Ours(lesion, row["tracking_uid"], earlier)


def _across(sources: Sequence[tuple[list[_Ours], dict[str, list[Series]]]]) -> list[_Ours]:
    """Make one person of an ID in several folders, if each has one such person and their headers agree."""
    people: dict[str, list[set[str]]] = defaultdict(lambda: [set() for _ in sources])
    said: dict[str, list[Series]] = defaultdict(list)
    for n, (rows, identities) in enumerate(sources):
        for row in rows:
            people[row.lesion.patient][n].add(row.lesion.person)
        for header in (header for headers in identities.values() for header in headers):
            said[header.patient_id].append(header)
    one = {
        patient: min(set().union(*persons))
        for patient, persons in people.items()
        if patient
        and all(len(own) < 2 for own in persons)
        and not any(difference(*pair) for pair in combinations(said[patient], 2))
    }
    every = (row for rows, _ in sources for row in rows)
    return [replace(r, lesion=replace(r.lesion, person=one.get(r.lesion.patient, r.lesion.person))) for r in every]


def _joined(rows: Sequence[_Ours]) -> list[DatedLesion]:
    """Give each lesion one name and one kind, and add its sizes from dates whose own results were not given."""
    given = {(row.lesion.patient, row.lesion.person, row.lesion.date) for row in rows}
    courses: dict[tuple[str, str, str], list[DatedLesion]] = defaultdict(list)
    for row in rows:
        who, lesion = (row.lesion.patient, row.lesion.person), row.lesion
        courses[*who, row.uid].append(lesion)
        if row.earlier and row.earlier[0] and (*who, row.earlier[0]) not in given:
            known = {name: getattr(lesion, name) for name in ("target", "new", "site", "person")}
            date, *sizes = row.earlier
            state = LEFT_OUT * (lesion.state == LEFT_OUT)
            then = DatedLesion(
                lesion.patient, date, lesion.lesion, lesion.node, sizes[0], sizes[1], state=state, **known
            )
            courses[*who, row.uid].append(then)
    names: set[tuple[str, str, str]] = set()
    lesions = []
    for (patient, person, _), course in courses.items():
        name = first = min(course, key=lambda lesion: lesion.date).lesion
        numbers = count(2)
        while (patient, person, name) in names:
            name = f"{first} ({next(numbers)})"
        names.add((patient, person, name))
        node = any(lesion.node for lesion in course)
        lesions += [replace(lesion, lesion=name, node=node) for lesion in course]
    return lesions


def _users_lesions(rows: Sequence[Row]) -> list[DatedLesion]:
    patients: dict[str, str] = {}
    births: dict[str, set[str]] = defaultdict(set)
    courses: dict[tuple[str, str], dict[tuple[str, str], tuple[Row, DatedLesion]]] = defaultdict(dict)
    for row in rows:
        patient = patients.setdefault(name_key(row.text("patient")), row["patient"])
        births[patient] |= {row.date("birth_date").isoformat()} if row["birth_date"] else set()
        if len(births[patient]) > 1:
            raise row.error("birth_date", "this patient has another on an earlier line: give two people two IDs")
        lesion = _lesion(row, patient, row.date("date").isoformat())
        first_row, same = courses[patient, name_key(lesion.lesion)].setdefault(
            (lesion.date, lesion.visit), (row, lesion)
        )
        if replace(same, lesion=lesion.lesion) != lesion:
            raise row.error("lesion", f"line {first_row.line} gives this lesion another size on the same date")
    lesions = []
    for dates in courses.values():
        first_row, first = dates[min(dates)]
        flags = {row.flag("node"): row for row, _ in dates.values()}
        if True in flags and False in flags:
            raise flags[False].error("node", "this lesion is a node on another date")
        site = next((lesion.site for _, lesion in dates.values() if lesion.site), "")
        node = True in flags or (False not in flags and site_in(site) == NODE)
        if node and "short_mm" not in first_row.table:
            raise InputError("the lesion table has a node, but no column named short_mm")
        is_new = any(row.flag("new") for row, _ in dates.values())
        for row, lesion in dates.values():
            blank = lesion.is_disease is None and not row.flag("new")
            # Before the row that calls a lesion new, an empty one says that it was not yet there.
            early = is_new and blank and all(not r.flag("new") for r, then in dates.values() if then.date < lesion.date)
            state = "gone" if early else "present" if row.flag("new") and lesion.is_disease is None else lesion.state
            new = not any(other.flag("new") is False for other, _ in dates.values()) or is_new
            lesions.append(replace(lesion, lesion=first.lesion, node=node, site=site, new=new, state=state))
    return lesions


def _state_cell(row: Row) -> str:
    if row["state"] and row["state"].casefold() not in _STATES_IN_WORDS:
        raise row.error("state", "it is none of present, too small, gone and progressed")
    cells = (row[column].casefold() for column in ("state", "short_mm", "long_mm"))
    return next(filter(None, map(_STATES_IN_WORDS.get, cells)), "")


def _lesion(row: Row, patient: str, date: str) -> DatedLesion:
    state = _state_cell(row)
    return DatedLesion(
        *(patient, date, row.text("lesion"), bool(row.flag("node")), _size(row, "long_mm"), _size(row, "short_mm")),
        # What is recorded in words alone is followed as a non-target lesion.
        target=row.flag("target") if row["target"] else state != "present",
        doubtful=name_key(row["status"]) == "review",
        site=row["site"] or row["organ"],
        state="gone" if name_key(row["outcome"]) == "gone" else state,
        visit=row["visit"],
        baseline=bool(row.flag("baseline")) or name_key(row["visit"]) == "baseline",
    )


def _size(row: Row, column: str) -> float | None:
    if row[column].casefold() in _STATES_IN_WORDS:
        return None
    size = row.number(column, unit="mm")
    if size is not None and not 0 <= size <= MAX_SIZE_MM:
        raise row.error(column, f"a size must be from 0 to {MAX_SIZE_MM} mm")
    return size

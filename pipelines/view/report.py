"""A time point's printable report: one HTML file with its pictures inside."""

from __future__ import annotations

import base64
from pathlib import Path

from jinja2 import Environment

from pipelines.response import patient_response
from pipelines.results import Entry, ResultFolder
from pipelines.results.enrolment import stored_study
from pipelines.results.record import VERSION
from pipelines.results.store import Store

RESPONSES = {
    "CR": "complete response",
    "PR": "partial response",
    "SD": "stable disease",
    "PD": "progressive disease",
    "NE": "not evaluable",
}


def write_report(folder: ResultFolder, key: str) -> None:
    """Write a signed study's report. The folder drops it again once the signature no longer stands."""
    with folder.writing:
        if folder.store.study(key).signature:
            folder.write(f"reports/{key}/report.html", render_report(folder, key).encode(errors="replace"))


def render_report(folder: ResultFolder, key: str) -> str:
    """Return the report of a study's time point. One that is not signed says so."""
    store = folder.store
    with store.db.transaction(write=False):
        study = store.study(key).study
        results, name = store.patient(study.patient_key), patient_name(store, key)
    visits = patient_response(results)
    visit = next((visit for visit in visits if key in visit.studies), None)
    own = [result for result in results if result.study.key in (visit.studies if visit else [key])]
    visits = visits[: visits.index(visit) + 1] if visit else []
    sizes: dict[str, list[Entry | None]] = {}
    for n, then in enumerate(visits):
        for entry in (e for result in results if result.study.key in then.studies for e in result.entries):
            if entry.lesion and entry.decision != "rejected":
                dates = sizes.setdefault(entry.lesion.name, [None] * len(visits))
                dates[n] = entry if entry.measurements or not dates[n] else dates[n]

    def picture(entry: Entry) -> str:
        if not entry.picture or not (file := folder.path / entry.picture.file).is_file():
            return ""
        return f"data:image/jpeg;base64,{base64.b64encode(file.read_bytes()).decode()}"

    entries = [entry for result in own for entry in result.entries]
    template = Environment(autoescape=True).from_string((Path(__file__).parent / "web/report.html").read_text("utf-8"))
    return template.render(
        name=name,
        study=study,
        own=own,
        visit=visit,
        visits=visits,
        sizes=sizes,
        entries=[entry for entry in entries if entry.decision != "rejected"],
        rejected=[entry for entry in entries if entry.decision == "rejected"],
        signature=own[-1].signature if all(result.signature for result in own) else None,
        models=sorted({(e.reading.model_name, e.reading.model_hash) for e in entries if e.reading.model_hash}),
        picture=picture,
        words=RESPONSES,
        release=VERSION,
    )


def patient_name(store: Store, key: str) -> str:
    """Return the name in a study's headers, the family name first."""
    stored = stored_study(store.db, key)
    family, *given = (stored[1].patient_name if stored else "").partition("=")[0].split("^")
    return ", ".join(filter(None, [family, " ".join(given[:2]).strip()]))

"""`medvlm history`: list the lesions of a result folder, or every reading and decision about one."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING

from pipelines.cli.output import print_json, print_table
from pipelines.cli.stored import add_selection, chosen_entries, chosen_studies

if TYPE_CHECKING:
    from dicom_tools import Finding
    from pipelines.results import Decision, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("lesion", nargs="?", metavar="LESION", help="a lesion's name or tracking UID")
    parser.add_argument("--json", action="store_true", help="print the listing as JSON")


def run(args: argparse.Namespace) -> int:
    from pipelines.results import Reading, ResultFolder

    store = ResultFolder.existing(args.results).store
    if not args.lesion:
        return _list(store, args)
    result, entry = chosen_entries(store, args)[-1]
    chart = store.chart(result.study.key)
    current = {entry.reading.id for result in chart.results.values() for entry in result.entries}
    dates = {key: result.study.date for key, result in chart.results.items()}
    events = store.history(result.study.key, entry.id)
    facts = [
        {"date": dates.get(e.study, ""), "current": e.id in current, "undone": e.id in chart.undone} for e in events
    ]
    if args.json:
        print_json([asdict(event) | more for event, more in zip(events, facts, strict=True)])
        return 0
    rows = [("id", "time (UTC)", "study date", "by", "what", "")]
    for event, more in zip(events, facts, strict=True):
        if isinstance(event, Reading):
            by = f"{event.model_name} {event.model_hash[:8]}" if event.maker == "model" else event.author or "a person"
            what = f"{event.source if event.maker == 'model' else event.maker}: {_size(event.finding)}"
        else:
            by, what = event.author, _in_words(event)
        state = "undone" if more["undone"] else "current" if more["current"] else ""
        rows.append((str(event.id), event.time[:19].replace("T", " "), str(more["date"]), by, what, state))
    print_table(rows)
    return 0


def _list(store: Store, args: argparse.Namespace) -> int:
    studies = sorted(chosen_studies(store, args), key=lambda study: (study.patient, study.patient_key, study.date))
    names = ("patient", "date", "lesion", "now", "decision", "tracking_uid")
    rows = [
        (study.patient, study.date, entry.lesion.name, _size(entry.finding), entry.decision, entry.id)
        for study in studies
        for entry in store.study(study.key).entries
        if entry.lesion
    ]
    if args.json:
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    else:
        print_table([names, *rows])
    return 0


def _size(finding: Finding) -> str:
    axes = " x ".join(f"{axis.value:.1f}" for axis in (finding.long_axis, finding.short_axis) if axis)
    size = f"{axes} mm" if axes else ", ".join(f"{m.name} {m.value:.1f} {m.unit}" for m in finding.measurements)
    return ", ".join(filter(None, (size, finding.status * (finding.status != "measured"))))


def _in_words(decision: Decision) -> str:
    words = {True: "yes", False: "no", None: "unset"}
    parts = [decision.action, *(f"{name}={words.get(value, value)}" for name, value in decision.fields.items())]  # type: ignore[arg-type]
    parts += [str(decision.about)] * (decision.about > 0) + [f"to {decision.value}"] * (decision.action == "link")
    return " ".join(parts) + f": {decision.comment}" * bool(decision.comment)

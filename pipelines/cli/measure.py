"""`medvlm measure`: measure a lesion, answer a question, or check a report or an earlier scan."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medvlm_num.collector import collector_paused
from pipelines.cli.output import print_json

if TYPE_CHECKING:
    from dicom_tools import Measurement
    from pipelines.results import Entry
    from pipelines.study import Request, Scans


def _numbers(names: str) -> dict[str, Callable[[str], tuple[float, ...]] | str]:
    """Return argparse's options for a value such as X,Y,Z."""

    def parse(text: str) -> tuple[float, ...]:
        from medvlm_num.text import read_coordinates

        if not (values := read_coordinates(text, len(names.split(",")))):
            raise argparse.ArgumentTypeError(f"expected the numbers {names}")
        return tuple(values)

    return {"type": parse, "metavar": names}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add: Callable[..., object] = parser.add_argument
    point: Callable[..., object] = parser.add_mutually_exclusive_group().add_argument
    add("path", type=Path, metavar="PATH", help="a DICOM folder, file or zip, or a NIfTI, NRRD or MHA file")
    point("--lps", **_numbers("X,Y,Z"), help="a point anywhere in the lesion, in DICOM patient coordinates (mm)")
    point("--ras", **_numbers("X,Y,Z"), help="the point as 3D Slicer and NIfTI give it (mm)")
    point("--voxel", **_numbers("I,J,K"), help="the point as array indices, from 0")
    point("--pixel", **_numbers("COL,ROW"), help="the point on the image that --image names, from 0")
    add("--image", type=int, metavar="N", help="the image number that a viewer shows")
    add("--box", **_numbers("X0,Y0,Z0,X1,Y1,Z1"), help="a rough box around the lesion: two corners in LPS (mm)")
    add("--label", default="", help="a name for the lesion; use the same one on each date")
    add("--ask", metavar="TEXT", help='a question, such as "How wide is the body on image 40?"')
    add("--report", type=Path, metavar="FILE", help="measure the lesions in this report: text, DICOM SR or CSV")
    add("--prior", type=Path, metavar="PATH", help="follow the lesions of an earlier study, or of our results for it")
    add("--series", help="which of several volumes, as `medvlm studies` lists them")
    add("--rescale", **_numbers("SLOPE,INTERCEPT"), help="turn the values of a NIfTI, NRRD or MHA file into HU")
    add("--spacing", **_numbers("I,J,K"), help="the voxel size in mm, for such a file whose header lacks it")
    add("--model", help="a bundle folder or hub name (default: the bundled model)")
    add("--device", help="cpu, cuda or cuda:N")
    add("--out", type=Path, metavar="DIR", help="add pictures, CSV, DICOM SR and a review page to this folder")
    add("--json", action="store_true", help="print the result as JSON")


@collector_paused()
def run(args: argparse.Namespace) -> int:
    from dicom_tools import InputError
    from medvlm_num.text import read_report
    from pipelines.results import ResultFolder
    from pipelines.study import Job, study_id

    # All that can be checked without the model is checked first: importing torch takes seconds.
    requests = _requests(args)
    with warnings.catch_warnings(action="ignore"):  # pydicom's quote the values of tags.
        scans = _scans(args, exact=bool(requests))
    for request in requests:
        scans.target(request)
    study = study_id(scans.study.identity, scans.study.path, name=scans.study.path)
    report = args.report and read_report(args.report, names=(study.uid, study.accession, study.path, args.path.name))
    if args.prior and not args.prior.exists():
        raise InputError("the path given to --prior does not exist")
    with ResultFolder(args.out, inputs=args.path) if args.out else nullcontext() as folder:
        from medvlm_num import Measurer

        measurer = Measurer(args.model, device=args.device)
        job = Job(study, scans, measurer)
        job.add_requests(requests)
        if report:
            job.add_report(report)
        if args.prior:
            from pipelines.followup import read_prior

            job.add_prior(*read_prior(args.prior, measurer, before=scans.default.series))
        if folder:
            from pipelines.study.adding import add_to_folder

            result = add_to_folder(job, folder, _supplied(args))
        else:
            result, _, _ = job.finish()

    entries = result.entries
    results = list({id(r): r for r in (e.answer or e.finding for e in entries)}.values())  # Entries share an answer.
    if args.json:
        print_json(results[0] if len(requests) == 1 and not (args.report or args.prior) else results)
    else:
        print("\n\n".join(map(_describe, entries)) or "Nothing to measure: no lesion with a size was named.")
    for line in [
        *(f"Note: {note}" for note in result.notes),
        *([f"Review page: {folder.path / 'index.html'}"] if folder else []),
    ]:
        print(line, file=sys.stderr if args.json else sys.stdout)
    return 0


def _requests(args: argparse.Namespace) -> list[Request]:
    from dicom_tools import InputError
    from pipelines.study import Request

    if (args.image is None) != (args.pixel is None):
        raise InputError("--image and --pixel go together; for a question, name the image in its text")
    requests = []
    if args.lps or args.ras or args.voxel or args.pixel or args.box:
        requests.append(Request(args.lps, args.ras, args.voxel, args.image, args.pixel, args.box, label=args.label))
    if args.ask and args.ask.strip():
        requests.append(Request(question=args.ask))
    if not (requests or args.report or args.prior):
        raise InputError("say what to measure: a point (--lps, --ras, --voxel, --pixel), --ask, --report or --prior")
    return requests


def _supplied(args: argparse.Namespace) -> dict[str, Any]:
    return {name: given for name, given in (("rescale", args.rescale), ("spacing_mm", args.spacing)) if given}


def _scans(args: argparse.Namespace, *, exact: bool) -> Scans:
    """Open the study. With `exact`, a choice among several volumes is left to the user."""
    from dicom_tools import read_volume
    from dicom_tools.discovery import find_studies
    from dicom_tools.reading import choose
    from pipelines.study import Scans

    studies = find_studies(args.path)
    with_ct = [study for study in studies if study.default]
    if len(with_ct) == 1 and not (exact or args.series or _supplied(args)):
        return Scans(with_ct[0])
    study, candidate = choose(studies, args.series, args.path)
    if _supplied(args):
        return Scans(study, (candidate, read_volume(study.path, **_supplied(args))))
    return Scans(study, (candidate, candidate.read()))


def _describe(entry: Entry) -> str:
    finding, image = entry.finding, entry.finding.image
    heading = [finding.tracking_id or finding.label, "needs review" if finding.status == "review" else finding.status]
    if image and image.number is not None:
        heading.append((f"series {image.series_number}, " if image.series_number else "") + f"image {image.number}")
    rows = [(m.name, _interval(m)) for m in entry.measurements]
    if entry.answer and not finding.kind and finding.status != "declined":
        rows.insert(0, ("answer", entry.answer.text))
    if reported := finding.reported:
        rows.append(("reported", " x ".join(f"{value:g}" for value in reported.values_mm) + " mm"))
    if change := finding.change:
        if change.prior_long_mm is not None:
            rows.append(("earlier", f"{change.prior_long_mm:.1f} mm {change.prior_date and 'on '}{change.prior_date}"))
        rows.append(("change", _interval(change.long_axis, sign="+") if change.long_axis else change.outcome))
        if change.doubling_days:
            rows.append(
                ("doubles in" if change.doubling_days > 0 else "halves in", f"{abs(change.doubling_days):.0f} days")
            )
    if finding.reason:
        rows.append(("why", finding.reason))
    title = f"{heading[0]}{'' if heading[0].endswith('?') else ':'} {', '.join(heading[1:])}"
    return "\n".join([title, *(f"  {name:<10} {text}".rstrip() for name, text in rows)])


def _interval(m: Measurement, *, sign: str = "") -> str:
    value, low, high = (format(v, f"{sign}z.{int(m.unit == 'mm')}f") for v in (m.value, m.low, m.high))
    return f"{value} {m.unit}  (90%: {low} to {high})"

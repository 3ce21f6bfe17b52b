"""`medvlm measure`: survey a scan, measure a lesion, answer a question, or check a report or an earlier scan."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.cli.describing import describe
from pipelines.cli.fields import add_lesion_options, add_study_options, given
from pipelines.cli.output import print_json
from pipelines.collector import collector_paused

if TYPE_CHECKING:
    from medvlm_num.study import Request

_LESION_OPTIONS = ("node", "site", "target", "new")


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
    further: dict[str, Any] = {**_numbers("X,Y,Z"), "action": "append", "default": []}
    add("--include", **further, help="another point, in LPS, that is part of the lesion; may be repeated")
    add("--exclude", **further, help="a point, in LPS, that is not part of it; may be repeated")
    add("--label", default="", help="a name for the lesion; use the same one on each date, or to correct its point")
    add_lesion_options(parser)
    add_study_options(parser)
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
    from medvlm_num.study import Scans
    from medvlm_num.study.job import as_asked
    from medvlm_num.study.reports import report_text
    from pipelines.results import ResultFolder, Run, Store
    from pipelines.study import StudyJob

    # All that can be checked without the model is checked first: importing torch takes seconds.
    requests = _requests(args)
    with warnings.catch_warnings(action="ignore"):  # pydicom's quote the values of tags.
        exact = any(request.has_point or request.question for request in requests)
        scans = Scans.read(args.path, series=args.series, exact=exact, requests=requests, **_supplied(args))
    for request in requests:
        scans.target(request)
    report = args.report and report_text(args.report, scans.study)
    if args.prior and not args.prior.exists():
        raise InputError("the path given to --prior does not exist")
    with ResultFolder(args.out, inputs=args.path) if args.out else nullcontext() as folder:
        store = folder.store if folder else Store()
        key, supplied = store.identify(scans.study.identity, scans.study.path), _supplied(args)
        if store.has(key) and (stored := store.study(key)).lesions and stored.supplied != supplied:
            raise InputError("the output folder holds this scan with another --rescale or --spacing: remove it first")
        from medvlm_num import Measurer

        measurer = Measurer(args.model, device=args.device)
        job = StudyJob(scans, measurer)
        job.add_requests(requests)
        if report:
            job.add_report(report)
        if args.prior:
            job.add_prior_path(args.prior)
        fields = given(args, "visit", "baseline")
        with store.db.transaction():
            store.enrol(scans.study.identity, scans.study.path, supplied)
            notes = tuple(filter(None, (*job.notes, store.unlinked(key))))
            run = Run(measurer.model_name, measurer.model_hash, notes=notes, by_hand=True, fields=fields)
            ids = store.record(key, job.observations, run)
        if folder:
            from pipelines.outputs.publish import refresh

            refresh(folder, key, scans)
        result = store.study(key)

    entries = [result.entry(entry_id) for entry_id in dict.fromkeys(ids)]
    if args.json:
        results = as_asked((entry.answer, entry.finding) for entry in entries)
        print_json(results[0] if len(results) == 1 and _is_single(args) else results)
    else:
        print("\n\n".join(map(describe, entries)) or "Nothing to measure: no lesion with a size was named.")
    for line in [
        *(f"Note: {note}" for note in result.notes),
        *([f"Review page: {folder.path / 'index.html'}"] if folder else []),
    ]:
        print(line, file=sys.stderr if args.json else sys.stdout)
    return 0


def _is_single(args: argparse.Namespace) -> bool:
    """One point or one question gives one JSON object, and all else a list."""
    return not (args.report or args.prior) and any((args.lps, args.ras, args.voxel, args.pixel, args.box, args.ask))


def _requests(args: argparse.Namespace) -> list[Request]:
    from dicom_tools import InputError
    from medvlm_num.study import Request

    if (args.image is None) != (args.pixel is None):
        raise InputError("--image and --pixel go together; for a question, name the image in its text")
    place = args.lps, args.ras, args.voxel, args.image, args.pixel, args.box
    point = Request(*place, args.include, args.exclude, label=args.label, fields=given(args, *_LESION_OPTIONS))
    if not point.has_point and (args.include or args.exclude or point.fields):
        option = next(
            name for name in ("include", "exclude", *_LESION_OPTIONS) if getattr(args, name) not in (None, [])
        )
        raise InputError(f"--{option} is about the lesion at a point: give --lps, --ras, --voxel or --pixel too")
    if args.ask is not None and not args.ask.strip():
        raise InputError("the question given to --ask is empty")
    requests = [point] * point.has_point + [Request(question=args.ask or "")] * bool(args.ask)
    return requests or ([] if args.report or args.prior else [Request()])


def _supplied(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in (("rescale", args.rescale), ("spacing_mm", args.spacing)) if value}

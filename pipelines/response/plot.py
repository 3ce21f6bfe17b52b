"""Draw each patient's sum of diameters over time."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from itertools import dropwhile, groupby
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from dicom_tools import InputError
from medvlm_num.files import private_file
from pipelines.response.recist import Visit

PATIENTS_PER_PAGE = 12

_COLOURS = {"CR": "#0072b2", "PR": "#009e73", "SD": "#555555", "PD": "#d55e00", "NE": "#999999"}
_COLOURS["Non-CR/non-PD"] = _COLOURS["SD"]


def plot_response(visits: Sequence[Visit], path: str | Path) -> None:
    """Write a .png or .svg of up to 12 patients, or a .pdf of any number, with the thresholds for PR and PD."""
    dated = (visit for visit in visits if visit.date)
    patients = [list(group) for _, group in groupby(dated, key=lambda visit: (visit.patient, visit.person))]
    patients = [list(dropwhile(lambda visit: not visit.is_baseline, own)) for own in patients]
    suffix = Path(path).suffix.lower()
    if suffix == ".pdf":
        with private_file(Path(path), "wb") as file, PdfPages(file) as pdf:
            for start in range(0, len(patients), PATIENTS_PER_PAGE):
                pdf.savefig(_page(patients[start : start + PATIENTS_PER_PAGE]))
    elif suffix not in (".png", ".svg"):
        raise InputError("the plot's name must end in .png, .svg or .pdf")
    elif len(patients) > PATIENTS_PER_PAGE:
        raise InputError(f"one picture holds {PATIENTS_PER_PAGE} patients, and there are {len(patients)}: use a .pdf")
    else:
        with private_file(Path(path), "wb") as file:
            _page(patients).savefig(file, dpi=130, format=suffix[1:])


def _page(patients: Sequence[Sequence[Visit]]) -> Figure:
    columns = min(len(patients), 3)
    rows = math.ceil(len(patients) / columns)
    figure = Figure(figsize=(4.6 * columns, 3.2 * rows + 0.4), layout="constrained")
    for place, visits in enumerate(patients, 1):
        _draw(figure.add_subplot(rows, columns, place), visits)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    if lines:
        figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    return figure


def _draw(axes: Axes, visits: Sequence[Visit]) -> None:
    days = [date2num(datetime.date.fromisoformat(visit.date)) for visit in visits]
    summed = [(day, visit.sum_mm) for day, visit in zip(days, visits, strict=True) if visit.sum_mm is not None]
    axes.plot([day for day, _ in summed], [mm for _, mm in summed], color="#333333", linewidth=1.2)
    if visits[0].baseline_mm and len(visits) > 1:
        axes.axhline(0.7 * visits[0].baseline_mm, color=_COLOURS["PR"], linestyle=":", label="PR: 30% below baseline")
        limits = [max(1.2 * (visit.nadir_mm or 0), (visit.nadir_mm or 0) + 5) for visit in visits[1:]]
        axes.step(days, [limits[0], *limits], ":", color=_COLOURS["PD"], label="PD: 20% and 5 mm above nadir")
    for day, visit in zip(days, visits, strict=True):
        colour, height = _COLOURS[visit.overall], visit.sum_mm or 0
        axes.plot(day, height, "x" if visit.sum_mm is None else "o", color=colour, clip_on=False)
        name = "baseline" if visit.is_baseline else visit.overall + "?" * visit.provisional
        axes.annotate(name, (day, height), (0, 7), textcoords="offset points", ha="center", color=colour, fontsize=9)
    margin = max(0.12 * (days[-1] - days[0]), 5)
    axes.set(xlim=(days[0] - margin, days[-1] + margin), ylim=(0, 1.1 * axes.get_ylim()[1]), ylabel="Sum (mm)")
    axes.set_title(visits[0].patient, parse_math=False)
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.spines[["top", "right"]].set_visible(False)

"""The round trip: our SR into the real OHIF, a reader's edit, and OHIF's SR back into the store."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from dicom_tools import Finding, Measurement, Outline, Volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.pacs import DicomWeb
from pipelines.batch import run_batch
from pipelines.cli import main
from tests.ohif import viewing
from tests.pipelines.stand_in import StandIn, StandInModel, read_rows
from tests.pipelines.study.test_attachments import BIG, SMALL, VOLUME
from tests.servers import running_orthanc

# Orthanc 1.10 serves no single frame of a one-bit SEG unless it fills whole bytes, as those of real scans do.
SCAN = Volume(VOLUME.hu[:, :40], VOLUME.affine)
MEASUREMENTS = "window.services.measurementService.getMeasurements()"
ENDS = f"""label => {{
    const viewport = window.services.cornerstoneViewportService.getRenderingEngine().getViewports()[0];
    const {{x, y}} = viewport.element.getBoundingClientRect();
    const {{points}} = {MEASUREMENTS}.find(measurement => measurement.label === label);
    return points.map(point => viewport.worldToCanvas(point)).map(([right, down]) => [x + right, y + down]);
}}"""


class Outlining(StandIn):
    """Its lesions have outlines, and its organs have a number without calipers, and calipers across slices."""

    def _lesion(self, volume, point):
        near = abs(volume.to_lps([[i, 0, 0] for i in range(volume.shape[0])])[:, 0] - point[0]) < 12
        outline = Outline.of((volume.hu > 0) & near[:, None, None], volume.affine)
        return replace(
            super()._lesion(volume, point), outline=outline, site="lung", volume=Measurement("volume", 9, 8, 11, "mm3")
        )

    def ask(self, volume, text):
        span = Measurement("span", 8, 7, 9, "mm", ((5, 5, 4), (5, 5, 12)))
        numbers = {"spleen": (Measurement("volume", 9, 8, 11, "mm3"),), "liver": (span,)}
        organs = (
            Finding("measured", kind=k, site=k, key_slice=5, image=volume.sources[5], others=m)
            for k, m in numbers.items()
        )
        answer = super().ask(volume, text)
        return replace(answer, findings=(*answer.findings, *organs))


@dataclass(frozen=True)
class OutliningModel(StandInModel):
    def load(self):
        return Outlining()


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_a_reader_moves_and_renames_our_calipers(need, tmp_path, version):
    dist = Path(os.environ.get("MEDVLM_TEST_OHIF", ""), version, "package/dist")
    need(dist.is_dir(), "MEDVLM_TEST_OHIF does not name a folder with OHIF's packages: see .ci/run")
    root, out, worklist = tmp_path / "root", tmp_path / "out", tmp_path / "list.csv"
    rows = [f"A1,{x},{y},{z},{name}," for name, (x, y, z) in (("T1", BIG), ("T2", SMALL))]
    worklist.write_text("\n".join(["study,x,y,z,label,question", *rows, "A1,,,,,body?"]))
    with running_orthanc(need, tmp_path) as url:

        def fetch_and_measure():
            assert main(["pacs", "fetch", url, "--study", "A1", "--out", str(root)]) == 0
            run_batch(root, out, worklist=worklist, model=OutliningModel(), workers=1, send=url)
            return {row["lesion"]: row for row in read_rows(out / "measurements.csv") if row["lesion"]}

        DicomWeb(url).send(write_ct_series(SCAN, tmp_path / "scanner", accession_number="A1"))
        before = fetch_and_measure()
        with viewing(need, dist, url, before["T1"]["study"]) as (page, errors):
            page.get_by_text("Measurements, unverified").dblclick()
            page.locator("[data-cy=yes-hydrate-btn]").click()
            page.wait_for_function(f"{MEASUREMENTS}.length === 2")
            shown = page.evaluate(f"{MEASUREMENTS}.map(m => [m.label, m.toolName, Object.values(m.data)[0].length])")
            assert shown == [
                [name, "Bidirectional", pytest.approx(float(row["long_mm"]), abs=0.01)] for name, row in before.items()
            ]

            page.locator(".svg-layer line").first.wait_for(state="attached")
            (x0, y0), (x1, y1), *_ = page.evaluate(ENDS, "T1")
            page.mouse.move(x1, y1)
            page.mouse.down()
            page.mouse.move(x1 + (x1 - x0) / 3, y1 + (y1 - y0) / 3, steps=2)
            page.mouse.up()
            page.wait_for_function(f"Object.values({MEASUREMENTS}[0].data)[0].length > 19")
            page.evaluate(
                f"window.commandsManager.run('updateMeasurement', {{uid: {MEASUREMENTS}[0].uid, textLabel: 'apex'}})"
            )
            moved_mm = page.evaluate(f"Object.values({MEASUREMENTS}[0].data)[0].length")
            page.locator("[data-cy=trackedMeasurements-btn]").click()
            page.get_by_role("button", name="Create SR").click()
            with page.expect_response(lambda reply: reply.request.method == "POST") as saved:
                page.get_by_role("button", name="Save").click()
            assert saved.value.ok and not errors

            page.get_by_text("Outlines (research use)").dblclick()
            segments = "Object.values(window.services.segmentationService.getSegmentations()[0]?.segments ?? {})"
            page.wait_for_function(f"{segments}.length")
            assert page.evaluate(f"{segments}.map(segment => segment.label)") == ["T1", "T2"] and not errors
        after = fetch_and_measure()
    assert list(after) == ["apex", "T2"] and after["T2"] == before["T2"] and moved_mm == pytest.approx(20, abs=0.5)
    assert (after["apex"]["tracking_uid"], after["apex"]["made_by"]) == (before["T1"]["tracking_uid"], "calipers")
    assert float(after["apex"]["long_mm"]) == pytest.approx(moved_mm, abs=0.01)
    assert after["apex"]["model_long_mm"] == before["T1"]["long_mm"]

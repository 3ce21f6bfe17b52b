import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from dicom_tools import Volume
from dicom_tools.ct_writer import write_ct_series
from dicom_tools.discovery import find_studies
from medvlm_num.study import Request, Scans
from pipelines.outputs.study_files import make_files
from pipelines.results import Run, Store
from pipelines.study import StudyJob
from pipelines.study.attachments import add_attachments
from tests.dicom_tools import drawn
from tests.dicom_tools.drawn import OHIF, circle, finding, graphic, group, line, number
from tests.pipelines.stand_in import StandIn

BIG, SMALL, K = (20, 20, 10), (50, 20, 10), 5  # Pixels are 1 mm, and slices 2 mm apart.


def ball(centre_lps, diameter_mm):
    return (
        np.linalg.norm(np.moveaxis(np.indices((71, 41, 15)), 0, -1) * [1, 1, 2] - centre_lps, axis=-1) < diameter_mm / 2
    )


VOLUME = Volume(np.where(ball(BIG, 16) | ball(SMALL, 9), 40, -850).astype(np.int16), np.diag([-1, -1, 2, 1]))


class Study:
    def __init__(self, folder):
        self.folder, self.store = folder, Store()
        self.images = [pydicom.dcmread(path) for path in write_ct_series(VOLUME, folder)]
        self.image = self.images[K]

    def measure(self, *requests, **options):
        (study,) = find_studies(self.folder)
        key = self.store.enrol(study.identity, study.path).key
        job = StudyJob(Scans(study), StandIn(), keep_going=True)
        job.add_requests(requests)
        self.notes = "; ".join(add_attachments(job, self.store.study(key).entries, **options))
        self.store.record(key, job.observations, Run())
        self.result, self.scans = self.store.study(key), job.scans
        return {entry.finding.tracking_id or entry.finding.label: entry for entry in self.result.entries}

    def sizes(self, **options):
        return {
            name: e.finding.long_axis and round(e.finding.long_axis.value)
            for name, e in self.measure(**options).items()
        }

    def rtstruct(self, *regions, **tags):
        drawn.write_rtstruct(self.folder / "rt.dcm", self.image, regions, **tags)

    def sr(self, *groups, time="120000"):
        drawn.write_sr(self.folder / f"sr{time}.dcm", self.image, *groups, time=time)

    def axes(self, centre, long_mm, short_mm, label=""):
        ends = (np.add(centre[:2], np.outer([-0.5, 0.5], span)) for span in ([long_mm, 0], [0, short_mm]))
        lines = map(line, ("Long Axis", "Short Axis"), [self.image] * 2, ends)
        return group(OHIF + "Bidirectional", *lines, label=label)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def stack(centre, diameter_mm, heights=(-2, 0, 2), **options):
    return [circle(np.add(centre, (0, 0, z)), diameter_mm - abs(z), **options) for z in heights]


def test_a_persons_outline_is_the_measurement_and_the_models_is_its_check(study):
    study.rtstruct(("GTV-1", "ORGAN", stack(BIG, 30)), ("LN_c40", "ORGAN", stack(SMALL, 10)))
    tumour, node = study.measure().values()
    assert (tumour.finding.long_axis.value, tumour.finding.short_axis.value) == pytest.approx((30, 30), abs=0.1)
    assert (tumour.finding.status, tumour.reading.maker, tumour.finding.image.number) == ("measured", "outline", K + 1)
    assert tumour.finding.volume.value == pytest.approx(2 * np.pi * (15**2 + 2 * 14**2), rel=0.03)
    assert tumour.check.finding.long_axis.value == 15 and node.lesion.node and not tumour.lesion.node
    assert study.measure() == {"GTV-1": tumour, "LN_c40": node}


def test_a_setting_or_a_programs_outline_makes_the_model_the_reader(study):
    for options, tags in (({"by_model": True}, {}), ({}, {"ROIGenerationAlgorithm": "AUTOMATIC"})):
        study.store = Store()
        study.rtstruct(("GTV", "GTV", stack(BIG, 30)), **tags)
        (entry,) = study.measure(**options).values()
        assert (entry.reading.maker, entry.finding.long_axis.value, entry.finding.status) == ("model", 15, "review")
        assert "the annotation says 30" in entry.finding.reason


def test_every_region_gets_a_row_or_is_listed_with_the_reason(study):
    bent = [circle(SMALL, 12), circle(SMALL, 12, tilt=1)]
    study.rtstruct(
        ("Lung_minus_GTV", "AVOIDANCE", stack(BIG, 36)),
        ("Cord", "ORGAN", stack(SMALL, 8)),
        ("GTV tilted", "GTV", stack(BIG, 16, (-2, -1, 0, 1, 2), tilt=0.4)),
        ("GTV filled in", "GTV", [*stack(SMALL, 10, (-2, 2)), *stack(SMALL, 10, (0,), kind="INTERPOLATED_PLANAR")]),
        ("GTV unused", "GTV", []),
        ("GTV bent", "GTV", bent),
        ("GTV open", "GTV", stack(BIG, 9, kind="OPEN_PLANAR")),
        ("GTV elsewhere", "GTV", stack((20, 20, 300), 9)),
    )
    sizes = study.sizes()
    assert sizes.pop("GTV tilted") == pytest.approx(16, abs=1) and sizes.pop("GTV filled in") == 10
    assert sizes == dict.fromkeys(["GTV bent", "GTV open", "GTV elsewhere"])
    assert study.notes == (
        "left out (named as a margin or as the rest of an organ): Lung_minus_GTV; "
        "left out (neither named nor typed as a lesion): Cord; left out (empty): GTV unused"
    )


def test_each_separate_lesion_of_a_region_gets_a_row_but_a_sparse_outline_is_one(study):
    sparse = stack((40, 33, 20), 10, (-4, 0, 4))
    sparse[0].ContourImageSequence = [drawn.item(ReferencedSOPInstanceUID=study.images[8].SOPInstanceUID)]
    nodes = [*stack(BIG, 16), *stack((20, 20, 24), 8), *stack(SMALL, 12), circle((60, 35, 10), 1.5)]
    study.rtstruct(("nodes", "GTV", nodes), ("tumour", "", sparse))
    assert study.sizes() == {"nodes": 16, "nodes (2)": 12, "nodes (3)": 8, "tumour": 10}
    assert study.notes == "left out (specks under 3 mm): 1 of nodes" and not study.result.entries[-1].finding.volume


def test_a_seg_is_measured_on_the_series_that_it_cites(study):
    later = [
        pydicom.dcmread(path)
        for path in write_ct_series(Volume(VOLUME.hu + 70, VOLUME.affine), study.folder, series_number=3)
    ]
    drawn.make_seg(later, ball(BIG, 12), ["a"]).save_as(study.folder / "seg.dcm")
    (entry,) = study.measure().values()
    assert (entry.finding.image.series_number, entry.check.series, entry.finding.mean_hu.value) == (3, "3", 110)
    np.testing.assert_array_equal(entry.finding.mask(VOLUME), ball(BIG, 12))
    for path in study.folder.glob("CT003*"):
        path.unlink()
    study.store = Store()
    assert "a series that is not here" in study.measure()["a"].finding.reason


def test_an_sr_that_cites_a_seg_names_its_segments_and_adds_no_row(study):
    seg = drawn.make_seg(study.images, ball(BIG, 16) + 2 * ball(SMALL, 9), ["1a", "1b"], kind=codes.SCT.Tissue)
    seg.save_as(study.folder / "seg.dcm")

    def citing(name, uid, segment):
        cited = [drawn.item(ReferencedSOPInstanceUID=uid, ReferencedSegmentNumber=segment)]
        return group(
            name,
            finding("Nodule", "27925004"),
            drawn.entry("IMAGE", "121191", ReferencedSOPSequence=cited),
            number("Long Axis", 16),
        )

    study.sr(citing("Nodule 1", seg.SOPInstanceUID, 1), citing("Nodule 9", "1.2.3", 1))
    assert study.sizes() == {"Nodule 1": 16, "Nodule 9": None} and study.notes.endswith(": 1b")
    assert "not in the study" in study.result.reason


def test_a_damaged_file_costs_no_other_its_rows(study):
    study.rtstruct(("GTV", "GTV", stack(BIG, 16)))
    seg = drawn.make_seg(study.images, ball(SMALL, 9), ["a"])
    seg.PixelData += bytes(400)
    seg.save_as(study.folder / "seg.dcm")
    assert study.sizes() == {"GTV": 16, "": None} and "seg.dcm has" in study.result.reason


def test_ohifs_labels_arrows_and_rulers(study):
    arrow = number("Center", None, graphic(study.image, "POLYLINE", [SMALL[:2], (68, 38)]))
    older_arrow = number("Center", None, graphic(study.image, "POINT", [BIG[:2]]))
    study.sr(
        group(OHIF + "ArrowAnnotate", arrow, label="tip"),
        group("cornerstoneTools@^4.0.0:ArrowAnnotate", finding("old"), older_arrow),
    )
    assert study.sizes() == {"tip": 9, "old": 15}
    study.store = Store()
    rulers = [
        group(OHIF + "Length", line("Length", study.image, ends))
        for ends in ([(20, 14), (20, 26)], [(11, 20), (29, 20)])
    ]
    study.sr(study.axes(SMALL, 11, 8, "station 4R"), *rulers)
    node, other = study.measure().values()
    assert (node.lesion.name, node.lesion.node, node.reading.author) == ("station 4R", True, "Doe Jane")
    assert [m.value for entry in (node, other) for m in entry.measurements] == pytest.approx([11, 8, 18, 12])


def test_what_is_no_lesion_or_no_diameter_is_not_taken_for_one(study):
    rim = BIG[:2] + 8 * np.array([[np.cos(t), np.sin(t)] for t in np.linspace(0, 2 * np.pi, 40)])
    study.sr(
        group("cord", finding("Spinal cord", "2748008"), graphic(study.image, "CIRCLE", [(35, 35), (38, 35)])),
        group(OHIF + "Length", line("Length", study.image, [(30, 5), (40, 5)]), label="aorta"),
        group(
            OHIF + "CobbAngle", number("Cobb", 30, graphic(study.image, "POLYLINE", [(1, 1), (5, 5), (9, 1)]), "deg")
        ),
        group(
            OHIF + "CircleROI",
            number("Perimeter", 31, graphic(study.image, "CIRCLE", [SMALL[:2], (55, 20)])),
            label="met",
        ),
        group(OHIF + "PlanarFreehandROI", number("Perimeter", 50, graphic(study.image, "POLYLINE", rim)), label="mass"),
    )
    assert (
        study.sizes() == {"met": 9, "mass": 16} and [e.finding.status for e in study.result.entries] == ["measured"] * 2
    )
    assert study.notes.count("left out") == 2 and "cord, aorta" in study.notes


def test_a_number_that_is_not_its_calipers_length_needs_review(study):
    study.sr(group("T1", number("Long Axis", 25, graphic(study.image, "POLYLINE", [(12, 20), (28, 20)]))))
    assert study.sizes() == {"T1": 16} and "says 25.0 mm" in study.result.reason


def test_calipers_that_come_back_are_the_same_lesion_and_the_newest_counts(study):
    before = study.measure(Request(lps=BIG, label="T1"), Request(lps=SMALL, label="T2"))
    for name, data in make_files(study.result, study.scans)[1].items():
        (study.folder / name.replace("/", "_")).write_bytes(data)
    assert study.measure() == before
    study.sr(study.axes(BIG, 22, 15, "apex"), study.axes(SMALL, 9, 9, "T2 (needs review)"), time="090000")
    after = study.measure()
    assert (after["apex"].id, after["apex"].finding.long_axis.value) == (before["T1"].id, 22)
    assert after["T2"] == before["T2"] and len(after) == 2
    study.sr(study.axes((64, 30), 6, 5, "T2"), study.axes(BIG, 19, 15, "apex"), time="100000")
    assert study.sizes() == study.sizes() == {"apex": 19, "T2": 6}

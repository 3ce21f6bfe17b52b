import errno
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import pytest
from pydicom import dcmread

from dicom_tools import InputError
from pipelines.batch import SiteSettings, run_batch
from pipelines.results import ResultFolder, read_results
from tests.pipelines.stand_in import BALL_LPS, StandInModel, ball_volume, read_rows, write_study, write_worklist


class Site:
    def __init__(self, folder):
        self.root, self.out, self.worklist, self.log = (folder / name for name in ("in", "out", "list.csv", "log"))

    def add(self, *accessions):
        for accession in accessions:
            write_study(self.root, accession)
        write_worklist(self.worklist, accessions)

    def run(self, model_hash=None, **options):
        self.log.write_text("")
        options = {"worklist": self.worklist if self.worklist.exists() else None, "workers": 2, **options}
        return run_batch(self.root, self.out, model=StandInModel(model_hash, log=str(self.log)), **options)

    @property
    def measured(self):
        return sorted(set(self.log.read_text().split()))

    @property
    def studies(self):
        return {row["accession"] or Path(row["study"]).name: row for row in read_rows(self.out / "studies.csv")}

    @property
    def rows(self):
        return read_rows(self.out / "measurements.csv")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def test_every_study_and_unmatched_line_gets_one_row(site, capfd):
    site.add("007", "cut", "BUG", "CRASH", "CRASH-ONCE")
    write_study(site.root, "unlisted")
    for file in write_study(site.root, "mr"):
        image = dcmread(file)
        image.Modality, image.SOPClassUID = "MR", "1.2.840.10008.5.1.4.1.1.4"
        image.save_as(file)
    cut = site.root / "folder-cut" / "CT001_0006.dcm"
    cut.write_bytes(cut.read_bytes()[:3000])
    volume = ball_volume(8)
    nib.save(nib.Nifti1Image(volume.hu, volume.affine), site.root / "scan.nii.gz")
    write_worklist(site.worklist, ["007", "cut", "BUG", "CRASH", "CRASH-ONCE", "scan", "7"])
    inputs = contents(site.root)

    summary = site.run(progress=True)

    assert {name: row["status"] for name, row in site.studies.items()} == {
        **dict.fromkeys(["007", "CRASH-ONCE", "unlisted", "scan.nii.gz"], "measured"),
        **dict.fromkeys(["cut", "BUG", "CRASH", "7"], "failed"),
        "mr": "skipped",
    }
    assert summary.studies == {"measured": 4, "failed": 4, "skipped": 1}
    for name, cause in {"cut": "CT001_0006", "BUG": "KeyError", "CRASH": "crashed", "7": "leading zeros"}.items():
        assert cause in site.studies[name]["reason"]
    sizes = {row["accession"]: (row["long_mm"], row["source"]) for row in site.rows}
    assert sizes == {
        "007": ("11.0", "point"),
        "CRASH-ONCE": ("11.0", "point"),
        "": ("7.0", "point"),
        "unlisted": ("", "survey"),
    }
    assert contents(site.root) == inputs
    said = "".join(capfd.readouterr()) + str(summary) + "".join(row["reason"] for row in site.studies.values())
    assert "Zzyzx" not in said and "ID-" not in said


def test_a_hung_decoder_costs_its_study_alone(site):
    site.add("fine")
    site.run()
    write_study(site.root, "HANG")
    site.run(settings=SiteSettings(study_timeout_s=1))
    assert site.studies["fine"]["status"] == "measured"
    assert "stopped after 1 s" in site.studies["HANG"]["reason"]


def test_a_change_redoes_just_what_it_affects(site):
    site.add("a", "b")
    write_study(site.root, "c")
    site.run()
    first, reports = site.rows, sorted(site.out.glob("dicom/*/*"))
    assert site.run(settings=SiteSettings(study_timeout_s=99)).up_to_date == 3
    assert (site.measured, site.rows) == ([], first)

    reports[0].unlink()
    site.run()
    assert len(site.measured) == 1 and sorted(site.out.glob("dicom/*/*")) == reports

    settings = SiteSettings(questions=["How wide is the body?"])
    site.run(settings=settings)
    assert site.measured == ["c"]
    site.worklist.write_text(site.worklist.read_text().replace("ball", "lump", 1))
    site.run(settings=settings)
    assert site.measured == ["a"]
    os.utime(site.root / "folder-b" / "CT001_0001.dcm", (0, 0))
    site.run(settings=settings)
    assert site.measured == ["b"]
    site.run("b" * 64, settings=settings)
    assert site.measured == ["a", "b", "c"]
    assert len(list(site.out.glob("dicom/*/SR*"))) == len({row["study"] for row in site.rows}) == 3
    for result in read_results(site.out):
        assert (result.model_hash, result.settings) == ("b" * 64, settings.model_dump())


def test_a_dry_run_says_what_is_left_and_writes_nothing(site):
    site.add("a")
    assert [row["work"] for row in site.run(dry_run=True).planned] == ["1 point"]
    assert not site.out.exists()
    site.run()
    write_study(site.root, "b")
    before = contents(site.out)
    summary = site.run(dry_run=True)
    assert (summary.up_to_date, [row["work"] for row in summary.planned]) == (1, ["a survey"])
    assert contents(site.out) == before and not site.measured


def test_a_killed_run_finishes_with_the_same_rows_and_files(site, tmp_path):
    site.add(*(f"SLOW{n}" for n in range(8)))
    command = [sys.executable, "-m", "tests.pipelines.stand_in", site.root, site.out, site.worklist]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stderr=subprocess.PIPE) as run:
        while len(list(site.out.glob("dicom/*"))) < 3 and run.poll() is None:
            time.sleep(0.002)
        with pytest.raises(InputError, match="another run"):
            site.run()
        run.kill()
        run.stderr.read()  # Ends only when the workers, which share the pipe, have left too.
    assert run.returncode == -signal.SIGKILL
    assert 2 <= site.run().up_to_date < 8
    resumed, site.out = site.out, tmp_path / "undisturbed"
    site.run()
    for name in ("measurements.csv", "studies.csv"):
        assert (resumed / name).read_bytes() == (site.out / name).read_bytes()
    assert {p.relative_to(resumed) for p in contents(resumed)} == {p.relative_to(site.out) for p in contents(site.out)}


@pytest.mark.parametrize("writes", [3, 9, 12])
def test_a_full_disk_loses_nothing(site, monkeypatch, writes):
    site.add("a", "b")
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        site.run(workers=1)
    site.run(workers=1)
    assert [row["accession"] for row in site.rows] == ["a", "b"]
    assert len(list(site.out.glob("dicom/*/*.dcm"))) == 4


def test_one_bad_request_leaves_the_others(site):
    site.add("a")
    with site.worklist.open("a") as file:
        file.write("a,900,0,0,astray\n")
    site.run()
    assert {row["label"]: row["status"] for row in site.rows} == {"ball": "measured", "astray": "declined"}
    assert site.studies["a"]["status"] == "review" and "outside the scan" in site.studies["a"]["reason"]


def test_our_own_report_in_a_study_is_no_new_work(site):
    site.add("a")
    site.run()
    (report,) = site.out.glob("dicom/*/SR*")
    (site.root / "folder-a" / "ours.dcm").write_bytes(report.read_bytes())
    site.worklist.unlink()
    site.run()
    assert [row["source"] for row in site.rows] == ["point"]

    theirs = dcmread(site.root / "folder-a" / "ours.dcm")
    theirs.Manufacturer = "A viewer"
    theirs.save_as(site.root / "folder-a" / "ours.dcm")
    site.run()
    (row,) = site.rows
    assert (row["source"], row["lesion"], float(row["x"])) == ("point + annotation", "ball", BALL_LPS[0])


def test_unsafe_output_folders_are_refused(site):
    site.add("a")
    with pytest.raises(InputError, match="among the scans"):
        run_batch(site.root, site.root / "out")
    site.out.mkdir()
    (site.out / "studies.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        site.run()
    (site.out / "studies.csv").unlink()
    with ResultFolder(site.out):
        (site.out / "medvlm.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="format 3"):
        site.run()


def test_a_dask_cluster_survives_a_killed_worker(site):
    from distributed import LocalCluster

    site.add("a", "b", "CRASH-ONCE", "c", "BUG")
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        summary = site.run(workers=None, scheduler=cluster.scheduler_address)
    assert summary.studies == {"measured": 4, "failed": 1}
    assert site.log.read_text().split().count("CRASH-ONCE") == 2
    assert site.run().up_to_date == 4

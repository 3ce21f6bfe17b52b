import pytest

from dicom_tools.ct_writer import write_ct_series
from pipelines.batch import run_batch
from pipelines.phantoms import Lesion, make_phantom
from tests.pipelines.stand_in import StandInModel, read_rows

PLACE = (-84, 28, 20)


def test_a_lesion_is_followed_past_a_scan_that_misses_it_and_counted_once(tmp_path):
    root, out, worklist = tmp_path / "in", tmp_path / "out", tmp_path / "list.csv"
    visits = {"3": (24, (-20, 60)), "2": (0, (-60, 0)), "1": (15, (-20, 60))}
    for month, (size, z_range) in visits.items():
        volume = make_phantom([Lesion(PLACE, size, size)] * bool(size), z_range_mm=z_range, slice_mm=4, size=256)
        write_ct_series(volume, root / f"{9 - int(month)}", study_date=f"2024-0{month}-01", accession_number=month)
    worklist.write_text("study,x,y,z,label\n1,-84,28,20,T1\n3,-82,27,20,clicked again\n")

    run_batch(root, out, worklist=worklist, model=StandInModel(), workers=2)

    first, second, third = sorted(read_rows(out / "measurements.csv"), key=lambda row: row["date"])
    assert {(row["lesion"], row["tracking_uid"]) for row in (first, second, third)} == {("T1", first["tracking_uid"])}
    assert second["status"] == "declined" and second["outcome"] in ("outside this scan", "not found")
    assert (third["source"], third["prior_date"]) == ("point + earlier study", "2024-01-01")
    assert float(third["change_mm"]) == float(third["long_mm"]) - float(first["long_mm"]) == pytest.approx(9, abs=1.5)
    assert run_batch(root, out, worklist=worklist, model=StandInModel(), workers=1).up_to_date == 3

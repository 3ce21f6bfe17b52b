import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from pydicom import dcmread

from dicom_tools import Box, Change, Finding, InputError, Measurement, Objection, Reported, Series
from medvlm_num.placing.agreement import MATCH
from medvlm_num.study import Observation
from pipelines.batch import run_batch
from pipelines.outputs.publish import refresh
from pipelines.results import Conflict, ResultFolder, Run, Store
from pipelines.results.calipers import caliper_finding
from pipelines.study import open_scans
from tests.pipelines.stand_in import StandInModel, read_rows, write_study, write_worklist

ANN = {"author": "Ann"}


def lesion(x, size, source="point", *, maker="model", asked="", doubt="", **fields):
    box = Box((x - size / 2, -size / 2, -size / 2), (x + size / 2, size / 2, size / 2), (1, 1, 1))
    axes = [Measurement(name, mm, mm - 1, mm + 1, "mm") for name, mm in (("long axis", size), ("short axis", size / 2))]
    finding = Finding("measured", point_lps=(x, 0, 0), long_axis=axes[0], short_axis=axes[1], box=box, **fields)
    finding = finding.objected(Objection("review", doubt, "unsure")) if doubt else finding
    return Observation(source, finding, asked or str(x), maker=maker, author="Ann" * (maker != "model"))


def followed(uid, x, size, then, *, start=0, **more):
    found = lesion(x, size, "earlier study", tracking_uid=uid, change=Change("found", then), **more)
    return replace(found, follows=(start, 0, 0))


@pytest.fixture
def store():
    return Store()


def visit(store, date, *observations, model="a", **run):
    key = store.enrol(Series(f"1.{date}", study_date=date, patient_id="p"), f"/scans/{date}").key
    store.record(key, observations, Run("model", model, **run))
    return key


def only(store, key):
    (entry,) = store.study(key).entries
    return entry


def size(store, key):
    return only(store, key).finding.long_axis.value


def test_calipers_outrank_an_outline_which_outranks_any_model(store):
    key = visit(store, "2024-01-01", lesion(0, 10))
    visit(store, "2024-01-01", lesion(0, 11, "annotation", maker="outline"))
    assert size(store, key) == 11
    drawn = store.add_reading(key, lesion(0, 12, maker="calipers"))
    visit(store, "2024-01-01", lesion(0, 13), lesion(0, 14, "annotation", maker="outline"), model="b")
    assert (size(store, key), only(store, key).check.finding.long_axis.value) == (12, 13)
    undo = store.undo(key, drawn.reading.id, **ANN)
    assert size(store, key) == 14
    store.undo(key, undo.id, **ANN)
    assert size(store, key) == 12 and len(only(store, key).history) == 7


def test_a_new_model_replaces_only_what_no_reader_has_decided(store):
    key = visit(store, "2024-01-01", *(lesion(x, 10) for x in (0, 50, 100)))
    accepted, rejected, _ = store.study(key).entries
    store.accept(key, accepted.id, **ANN)
    store.reject(key, rejected.id, comment="a vessel", **ANN)
    for by_hand in (False, True):
        visit(store, "2024-01-01", *(lesion(x, 11) for x in (0, 50, 100)), model="b", by_hand=by_hand)
        entries = store.study(key).entries
        sizes = [(entry.decision, [m.value for m in entry.measurements[:1]]) for entry in entries]
        assert sizes == [("accepted", [10]), ("rejected", []), ("", [11])]
    assert [comment.comment for comment in entries[1].comments] == ["a vessel"]
    assert store.add_reading(key, lesion(50, 9, maker="calipers")).finding.long_axis.value == 9


def test_a_second_tab_cannot_overwrite_what_it_has_not_seen(store):
    key = visit(store, "2024-01-01", lesion(0, 10))
    seen = only(store, key)
    store.add_reading(key, lesion(0, 12, maker="calipers"), entry_id=seen.id, expect=seen.version)
    version, late = store.version(), {"expect": seen.version, **ANN}
    for change in (
        lambda: store.reject(key, seen.id, **late),
        lambda: store.set_lesion(key, seen.id, node=True, **late),
        lambda: store.add_reading(key, lesion(1, 15, maker="calipers"), expect=seen.version),
        lambda: store.sign([key], **late),
    ):
        with pytest.raises(Conflict):
            change()
    assert (size(store, key), store.version()) == (12, version)


def test_a_change_follows_a_correction_of_the_earlier_size(store):
    first = visit(store, "2024-01-01", lesion(0, 10))
    later = visit(store, "2024-04-01", followed(only(store, first).id, 0, 20, "2024-01-01"))
    assert only(store, later).finding.change.long_axis.value == 10
    store.add_reading(first, lesion(0, 14, maker="calipers"))
    assert (only(store, later).finding.change.long_axis.value, only(store, later).finding.status) == (6, "measured")
    store.reject(first, only(store, first).id, **ANN)
    assert not only(store, later).measurements and not only(store, later).finding.change


def test_doubt_about_a_match_carries_on_until_it_is_accepted(store):
    uid = only(store, visit(store, "2024-01-01", lesion(0, 30))).id
    second = visit(store, "2024-03-01", followed(uid, 165, 12, "2024-01-01", doubt=MATCH))
    third = visit(store, "2024-05-01", followed(uid, 165, 12, "2024-03-01", start=165))
    fourth = visit(store, "2024-07-01", followed(uid, 165, 12, "2024-05-01", start=165))

    def statuses():
        return [only(store, key).finding.status for key in (second, third, fourth)]

    assert statuses() == ["review"] * 3
    accepted = store.accept(second, uid, **ANN)
    assert statuses() == ["measured"] * 3
    store.undo(second, accepted.id, **ANN)
    store.add_reading(second, lesion(0, 28, maker="calipers"), entry_id=uid)
    assert statuses() == ["measured", "review", "review"]


def test_a_signature_is_voided_by_any_change_that_it_rests_on(store):
    first = visit(store, "2024-01-01", lesion(0, 10))
    uid = only(store, first).id
    later = visit(store, "2024-04-01", followed(uid, 0, 20, "2024-01-01", doubt="faint"))
    with pytest.raises(InputError, match="still need review"):
        store.sign([later], **ANN)
    store.accept(later, uid, **ANN)
    store.sign([later], **ANN)
    store.sign([first], **ANN)
    store.comment(later, uid, "grown", **ANN)
    visit(store, "2024-01-01", lesion(0, 11), model="b")
    visit(store, "2024-07-01", followed(uid, 0, 22, "2024-04-01"))
    assert [store.study(key).signature.author for key in (first, later)] == ["Ann", "Ann"]
    drawn = store.add_reading(first, lesion(0, 12, maker="calipers"))
    assert not store.study(first).signature and not store.study(later).signature
    store.undo(first, drawn.reading.id, **ANN)
    assert not store.study(later).signature


def test_sources_that_name_one_lesion_give_one_entry(store):
    report = lesion(1, 11, "report", reported=Reported((20,)))
    key = visit(store, "2024-01-01", report, lesion(0, 10), lesion(0, 10), lesion(60, 60), lesion(87, 5, "report"))
    both, mass, nodule = store.study(key).entries
    assert (both.sources, both.finding.long_axis.value, both.finding.status) == (("point", "report"), 10, "review")
    assert "says 20 mm" in both.finding.reason and mass.id != nodule.id


def test_names_are_unique_and_a_point_under_a_known_name_corrects_it(store):
    labels = ["", "nodule", "Nodule", ""]
    key = visit(store, "2024-01-01", *(lesion(20 * n, 5, label=label) for n, label in enumerate(labels)))
    visit(store, "2024-01-01", lesion(200, 7, label="NODULE"))
    found = [(finding.tracking_id, finding.point_lps[0]) for finding in store.study(key).lesions]
    assert found == [("Lesion 1", 0), ("nodule", 200), ("Nodule (2)", 40), ("Lesion 2", 60)]


def test_a_click_under_the_old_name_stands_in_for_a_lost_lesion(store):
    uid = only(store, visit(store, "2024-01-01", lesion(0, 8, label="T1"))).id
    lost = Observation("earlier study", Finding("declined", tracking_uid=uid, change=Change("not found", "2024-01-01")))
    key = visit(store, "2024-03-01", lesion(0, 10, label="t1"), by_hand=True)
    visit(store, "2024-03-01", lost)
    finding = only(store, key).finding
    assert (finding.tracking_uid, finding.status, finding.change.long_axis.value) == (uid, "review", 2)


def test_a_baseline_that_comes_late_is_joined_to_what_was_clicked_before(store):
    later = visit(store, "2024-04-01", lesion(0, 20))
    uid = only(store, visit(store, "2024-01-01", lesion(0, 10, label="T1"))).id
    visit(store, "2024-04-01", followed(uid, 1, 19, "2024-01-01"))
    finding = only(store, later).finding
    assert (finding.tracking_id, finding.long_axis.value, finding.change.long_axis.value) == ("T1", 20, 10)


def test_a_readers_fields_outrank_the_worklists(store):
    asked = replace(lesion(0, 20), fields={"node": True, "target": True})
    key = visit(store, "2024-01-01", asked)
    assert (only(store, key).lesion.node, only(store, key).finding.site) == (True, "lymph node")
    store.set_lesion(key, only(store, key).id, node=False, site="lung", name="T1", **ANN)
    visit(store, "2024-01-01", asked, model="b")
    known = only(store, key).lesion
    assert (known.name, known.node, known.site, known.target) == ("T1", False, "lung", True)


def test_the_same_run_again_adds_no_reading_and_none_can_be_altered(store):
    for _ in range(2):
        key = visit(store, "2024-01-01", lesion(0, 10))
    assert len(only(store, key).history) == 1
    with pytest.raises(OSError, match="only grows") as error:
        store.db.rows("UPDATE readings SET patient = 'other'")
    assert isinstance(error.value.__cause__, sqlite3.IntegrityError)


def test_a_correction_and_a_rejection_reach_the_table_and_the_sr(tmp_path):
    write_study(tmp_path / "in", "a")
    out, worklist = tmp_path / "out", write_worklist(tmp_path / "list.csv", ["a"])
    run_batch(tmp_path / "in", out, worklist=worklist, model=StandInModel(), workers=1)
    with ResultFolder(out) as folder:
        (result,) = folder.results()
        key, (entry,) = result.study.key, result.entries
        drawn = caliper_finding(open_scans(result).default, [(-1, -4, 10), (13, -4, 10)])
        folder.store.add_reading(key, Observation("reader", drawn, maker="calipers", **ANN), entry_id=entry.id)
        (report,) = (name for name in refresh(folder, key).dicom_files if "/SR." in name)
        (row,) = read_rows(out / "measurements.csv")
        assert (row["long_mm"], row["model_long_mm"], row["reader"], row["lesion"]) == ("14.0", "11.0", "Ann", "ball")
        assert next(e.value for e in dcmread(out / report).iterall() if e.keyword == "NumericValue") == 14

        folder.store.reject(key, entry.id, **ANN)
        assert not folder.store.study(key).dicom_files
        refresh(folder, key)
        (row,) = read_rows(out / "measurements.csv")
        assert (row["long_mm"], row["decision"], list(out.glob("dicom/*/*"))) == ("", "rejected", [])


def test_a_new_model_cannot_make_a_node_of_an_accepted_lesion(store):
    key = visit(store, "2024-01-01", lesion(0, 20, site="lung"), lesion(50, 20, site="lung"))
    store.accept(key, store.study(key).entries[0].id, **ANN)
    visit(store, "2024-01-01", lesion(0, 20, site="lymph node"), lesion(50, 20, site="lymph node"), model="b")
    assert [entry.lesion.node for entry in store.study(key).entries] == [False, True]


def test_a_removed_baseline_is_in_no_change(store):
    first = visit(store, "2024-01-01", lesion(0, 10))
    later = visit(store, "2024-04-01", followed(only(store, first).id, 0, 20, "2024-01-01"))
    store.remove([first])
    assert (size(store, later), only(store, later).finding.change) == (20, None)


def test_readers_in_two_connections_lose_nothing_and_only_one_wins_a_race(tmp_path):
    stores = [Store(tmp_path / "store.sqlite") for _ in range(2)]
    key = visit(stores[0], "2024-01-01", lesion(0, 10))
    seen = only(stores[0], key)

    def draw(n):
        with suppress(Conflict):
            stores[n % 2].add_reading(key, lesion(0, 11 + n, maker="calipers"), entry_id=seen.id, expect=seen.version)
        stores[n % 2].comment(key, seen.id, str(n), **ANN)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(draw, range(8)))
    assert [(len(only(store, key).comments), len(only(store, key).history)) for store in stores] == [(8, 10)] * 2

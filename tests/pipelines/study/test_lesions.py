from dataclasses import astuple, replace

import pytest

from dicom_tools import Box, Change, Finding, Measurement, Reported
from pipelines.results import Entry
from pipelines.results.change import difference
from pipelines.study.lesions import Located, merge, supersede
from pipelines.study.naming import name_lesions
from tests.pipelines.stand_in import ball_volume

VOLUME = ball_volume()


def lesion(source, x, size, status="measured", **fields):
    box = Box((x - size / 2, -size / 2, -size / 2), (x + size / 2, size / 2, size / 2), (1, 1, 1))
    axis = Measurement("long axis", size, size - 1, size + 1, "mm")
    return Located(VOLUME, Entry((source,), Finding(status, point_lps=(x, 0, 0), long_axis=axis, box=box, **fields)))


def test_a_click_on_a_reported_lesion_keeps_the_reports_doubt():
    reported = lesion("report", 1, 11, "review", reason="size differs", reported=Reported((20,)))
    (item,) = merge([lesion("point", 0, 10), reported])
    assert (item.finding.long_axis.value, item.finding.reported) == (10, Reported((20,)))
    assert (item.finding.status, item.finding.reason) == ("review", "size differs")


def test_a_nodule_in_the_corner_of_a_masss_box_is_another_lesion():
    assert len(merge([lesion("point", 0, 60), lesion("report", 27, 5)])) == 2


def test_a_click_under_the_old_name_stands_in_for_a_lost_lesion():
    prior = lesion("point", 0, 8).finding
    lost = Finding("declined", tracking_id="T1", tracking_uid="2.25.1", change=Change("not found", prior_long_mm=8))
    (item,) = merge([lesion("point", 0, 10, label="t1"), Located(VOLUME, Entry(("earlier study",), lost), prior)])
    assert (item.finding.tracking_uid, item.finding.status) == ("2.25.1", "review")
    assert (item.finding.change.outcome, item.finding.change.long_axis.value) == ("found", 2)


def test_no_two_lesions_of_a_patient_share_a_name():
    items = [lesion("point", x, 5, label=label) for x, label in enumerate(["", "nodule", "Nodule", ""])]
    named = [item.finding for item in name_lesions(items, "key", known=[Finding("measured", tracking_id="Lesion 1")])]
    assert [finding.tracking_id for finding in named] == ["Lesion 2", "nodule", "Nodule (2)", "Lesion 3"]
    assert len({finding.tracking_uid for finding in named}) == 4


def test_a_lesion_that_is_clicked_again_keeps_its_report_and_has_its_change_restated():
    earlier, first = Measurement("long axis", 8, 7.5, 10, "mm"), lesion("point", 0, 10).finding.long_axis
    change = Change("found", "2024-01-01", 8, 6, difference(earlier, first))
    stored = lesion("earlier study", 0, 10, tracking_uid="2.25.1", change=change, reported=Reported((10,), "liver"))
    kept, (item,) = supersede([stored], [lesion("point", 1, 15)])
    again = item.finding
    assert (kept, again.tracking_uid, again.change.prior_short_mm, again.reported.site) == (
        [],
        "2.25.1",
        6,
        "liver",
    )
    assert astuple(again.change.long_axis)[1:4] == pytest.approx(astuple(difference(earlier, again.long_axis))[1:4])
    assert again.status == "review" and "says 10 mm" in again.reported.disagreement


def test_a_click_mends_a_lost_lesion_and_a_later_batch_does_not_undo_that():
    missed = Finding("declined", tracking_id="T1", tracking_uid="2.25.1", change=Change("not found", prior_long_mm=8))
    lost, click = Located(VOLUME, Entry(("earlier study",), missed)), lesion("point", 0, 10, label="t1")
    kept, (mended,) = supersede([lost], [replace(click, entry=replace(click.entry, added=True))])
    assert (kept, mended.finding.tracking_id, mended.finding.change.outcome) == ([], "T1", "found")
    assert supersede([mended], [lost]) == ([mended], [])

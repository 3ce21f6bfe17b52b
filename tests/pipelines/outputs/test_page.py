import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from dicom_tools import Change, Measurement, Reported, Series
from dicom_tools.candidate import Candidate
from dicom_tools.study import Study
from medvlm_num.study import Observation, Scans
from pipelines.outputs.publish import publish, update_files
from pipelines.results import ResultFolder, Run
from pipelines.results.decisions import import_decisions
from tests.pipelines.browser import chromium, judge, watched
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume, read_rows

MARKUP = '</script><img src=x onerror="document.title=1">'
FORMULA = '=HYPERLINK("x"),é'
REASON = "a slice is cut short, " * 8 + "so the series cannot be used"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two dates of one patient, a failed study, and 1,000 more findings."""
    volume = ball_volume()
    plain = replace(StandIn().measure(volume, lps=BALL_LPS), tracking_id="T1", tracking_uid="2.25.1")
    first = replace(plain, long_axis=replace(plain.long_axis, value=8, low=7, high=9))
    first = replace(first, short_axis=replace(plain.short_axis, value=7))
    change = Change("found", "2024-01-01", 8, 7, Measurement("long axis", 3, 1, 5, "mm"), 90)
    doubtful = replace(
        plain, status="review", reason=MARKUP, reported=Reported((20,), disagreement="size"), change=change
    )
    named = replace(plain, tracking_id=FORMULA, label=MARKUP, tracking_uid="2.25.2", status="review", reason="faint")
    scans = Scans(Study("", candidates=[(candidate := Candidate(None, []))]), (candidate, volume))
    with ResultFolder(tmp_path_factory.mktemp("page")) as folder:

        def record(name, patient, date, observations, **run):
            key = folder.store.enrol(Series(f"1.{name}", study_date=date, patient_id=patient), f"/{name}").key
            folder.store.record(key, observations, Run(**run))
            return key

        for name, date, findings in (("a", "2024-01-01", [first]), ("b", "2024-05-01", [doubtful, named])):
            source = "earlier study" if name == "b" else "point"
            update_files(folder, record(name, "007", date, [Observation(source, f) for f in findings]), scans)
        sizes = (Measurement("long axis", 20 + n / 20, 19, 71, "mm") for n in range(1000))
        unnamed = replace(plain, tracking_id="", tracking_uid="")
        record("0", "many", "", [Observation("question", replace(unnamed, long_axis=m), str(m)) for m in sizes])
        record("d", "", "", [], status="failed", reason=REASON)
        publish(folder)
    return folder.path


@pytest.fixture(scope="module")
def browser(need):
    with chromium(need) as browser:
        yield browser


@pytest.fixture
def page(browser, folder):
    with watched(browser) as context:
        page = context.new_page()
        page.goto((folder / "index.html").as_uri())
        yield page


def saved(page, path):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path)
    return [(row["patient"], row["lesion"], row["decision"], row["long_mm"]) for row in read_rows(path)]


def open_doubtful(page):
    page.select_option("#filter", "To review")
    page.locator("#rows tr").first.click()


def test_the_doubtful_come_first_with_all_that_is_known_and_text_stays_text(page):
    page.keyboard.press("Enter")
    expect(page.locator("#reason")).to_have_text(MARKUP)
    for words in ("11.0 mm", "10.0 to 12.5", "Reported20.0 mm", "8.0 × 7.0 mm", "+3.0 mm", "88 days"):
        expect(page.locator("#numbers")).to_contain_text(words)
    expect(page.locator("#earlier")).to_contain_text("2024-01-01")
    expect(page.locator("#overview")).to_have_js_property("naturalWidth", 1024)
    expect(page.locator("#later .caliper")).to_have_count(2)
    ruler = page.locator("#later svg text").last.text_content()
    for key in ("+", "+", "+", "ArrowDown"):
        page.keyboard.press(key)
    for pane in ("#earlier", "#later"):
        expect(page.locator(pane)).to_contain_text("Image 5\n7 / 11")
        expect(page.locator(f"{pane} svg text").last).not_to_have_text(ruler)
    expect(page.locator(".caliper")).to_have_count(0)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#where")).to_contain_text(MARKUP)
    assert page.title() == "Measurements to review"


def test_the_lists_sort_and_search_what_they_show_and_cut_nothing_off(page):
    rows = page.locator("#rows tr")
    for _ in range(2):
        page.get_by_role("columnheader", name="Size").click()
    expect(rows.first).to_contain_text("70.0 ×")
    page.click("#page-on")
    expect(page.locator("#range")).to_have_text("101 to 200 of 1,003")
    for search, count in (("007 2024-05", 2), ("1.b", 0), ("2.25.1", 0)):  # UIDs are not shown.
        page.fill("#search", search)
        expect(rows).to_have_count(count)
    page.click("#tab-studies")
    expect(rows.first).to_contain_text(REASON)
    page.fill("#search", "failed cannot be used")
    expect(rows).to_have_count(1)
    for width in (1280, 768):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.locator("#scroller, td").evaluate_all("all => all.every((e) => e.scrollWidth <= e.clientWidth)")


def test_nothing_is_decided_or_undone_unseen(page):
    page.focus("#filter")
    page.keyboard.press("r")
    open_doubtful(page)
    page.dblclick("#accept", delay=150)
    expect(page.locator("#place")).to_have_text("2 of 2")
    expect(page.locator("#accept")).to_be_enabled()
    expect(page.locator("#decided")).to_have_text("1 of 1003 decided")
    page.click("#undo")
    expect(page.locator("#place")).to_have_text("1 of 2")
    expect(page.locator("#decided")).to_have_text("0 of 1003 decided")
    for key in "ar":
        judge(page, key)
    page.reload()
    page.click("#back")
    expect(page.locator("#summary")).to_contain_text("Nothing to review")
    page.go_back()
    page.click("#clear")
    expect(page.locator("#decided")).to_have_text("1 of 1003 decided")


def test_two_tabs_save_one_safe_table_which_loads_with_an_account_and_imports(page, folder, tmp_path):
    other = page.context.new_page()
    other.goto(page.url)
    for tab in (page, other):
        open_doubtful(tab)
    judge(page, "a")
    other.keyboard.press("ArrowRight")
    judge(other, "r")
    expect(page.locator("#decided")).to_have_text("2 of 1003 decided")
    table = tmp_path / "decisions.csv"
    assert saved(page, table) == [("007", "T1", "accepted", "11"), ("007", f"'{FORMULA}", "rejected", "11")]
    other.close()

    page.evaluate("localStorage.clear()")
    page.reload()
    judge(page, "a")
    rows = [*read_rows(table), {"id": "f0", "decision": "accepted", "decided_at": ""}]
    lines = ["Decision;ID;decided_at", *(f"{row['decision']};{row['id']};{row['decided_at']}" for row in rows)]
    (resaved := tmp_path / "resaved.csv").write_text("\r\n".join(lines), "utf-16")
    page.set_input_files("#load-file", resaved)
    expect(page.locator("#banner")).to_contain_text("1 added; 1 left out, as the decision here is later; 1 left out")

    with ResultFolder(shutil.copytree(folder, tmp_path / "copy")) as copy:
        assert import_decisions(copy.store, table, author="Ann").added == 2


def test_missing_pictures_are_named(page, folder, tmp_path):
    page.goto(Path(shutil.copy(folder / "index.html", tmp_path)).as_uri())
    page.keyboard.press("Enter")
    expect(page.locator("#later")).to_contain_text("Its pictures are missing")

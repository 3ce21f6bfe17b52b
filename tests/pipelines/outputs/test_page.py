import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from dicom_tools import Change, Measurement, Reported, Series
from dicom_tools.candidate import Candidate
from dicom_tools.study import Study
from medvlm_num.study import Observation, Scans
from pipelines.outputs.publish import publish, update_files
from pipelines.results import ResultFolder, Run
from tests.pipelines.stand_in import BALL_LPS, StandIn, ball_volume, read_rows

MARKUP = '</script><img src=x onerror="document.title=1">'
FORMULA = '=HYPERLINK("x"),é'
OFFLINE = """--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two dates of one patient, a failed study, and 5,000 more findings."""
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
        sizes = (Measurement("long axis", 20 + n / 100, 19, 71, "mm") for n in range(5000))
        unnamed = replace(plain, tracking_id="", tracking_uid="")
        record("0", "many", "", [Observation("question", replace(unnamed, long_axis=m), str(m)) for m in sizes])
        record("d", "", "", [], status="failed", reason="a slice is cut short")
        publish(folder)
    return folder.path


@pytest.fixture(scope="module")
def browser(need):
    need(shutil.which("chromium"), "chromium is not installed")
    with sync_playwright() as playwright:
        flags = [*OFFLINE.split(), "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser, folder):
    page, problems = browser.new_page(), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request))
    page.goto((folder / "index.html").as_uri())
    yield page
    page.close()
    assert not problems


def test_the_doubtful_come_first_with_all_that_is_known_and_text_stays_text(page):
    expect(page.locator("#reason")).to_have_text(MARKUP)
    for words in ("11.0 mm", "10.0 to 12.5", "Reported20.0 mm", "8.0 × 7.0 mm", "+3.0 mm", "88 days"):
        expect(page.locator("#numbers")).to_contain_text(words)
    expect(page.locator("#before-caption")).to_contain_text("2024-01-01")
    expect(page.locator("#overview")).to_have_js_property("naturalWidth", 1024)
    expect(page.locator("#now path")).to_have_count(3)  # Two calipers and the scale.
    page.keyboard.press("ArrowRight")
    expect(page.locator("#now path")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    expect(page.locator("#where")).to_contain_text(MARKUP)
    assert page.title() == "Measurements to review"


def test_five_thousand_findings_sort_scroll_and_filter_with_few_rows_drawn(page):
    rows = page.locator("tr[data-place]")
    for _ in range(2):
        page.get_by_role("columnheader", name="Size").click()
    expect(rows.first).to_contain_text("70.0 ×")
    page.locator("#scroller").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    expect(rows.last).to_have_attribute("data-place", "5002")
    assert rows.count() < 60
    page.fill("#search", "007 2024-05")
    expect(rows).to_have_count(2)
    page.click("#tab-studies")
    expect(rows.first).to_contain_text("a slice is cut short")


def test_decisions_outlive_a_reload_and_are_saved_as_a_safe_table(page, tmp_path):
    for key in "arru":
        page.keyboard.press(key)
    page.reload()
    expect(page.locator("#decided")).to_have_text("2 of 5003 decided")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "decisions.csv")
    saved = [(r["patient"], r["lesion"], r["decision"], r["long_mm"]) for r in read_rows(tmp_path / "decisions.csv")]
    assert saved == [("007", "T1", "accepted", "11"), ("007", f"'{FORMULA}", "rejected", "11")]

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("#decided")).to_have_text("0 of 5003 decided")
    page.set_input_files("#load-file", tmp_path / "decisions.csv")
    expect(page.locator("#decided")).to_have_text("2 of 5003 decided")

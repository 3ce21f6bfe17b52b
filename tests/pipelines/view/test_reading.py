"""Whole reads in Chromium, by mouse, keyboard and touch."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest
from playwright.sync_api import expect

from dicom_tools.ct_writer import write_ct_series
from pipelines.response import assess_response, read_lesions
from pipelines.results import ResultFolder
from tests.pipelines.browser import chromium, judge, watched
from tests.pipelines.stand_in import read_rows
from tests.pipelines.view.clinic import AIR, DATES, MASS, NODE, SATELLITE, SHAPE, edit, scan, serving, study_keys
from tests.servers import unused_port

MARKUP = '</script><img src=x onerror="document.title=1">'
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def browser(need):
    with chromium(need) as browser:
        yield browser


@pytest.fixture
def context(browser):
    with watched(browser) as context:
        yield context


def opened(context, link, reader="Ann"):
    page = context.new_page()
    page.add_init_script(f"localStorage.setItem('reader', '{reader}')")
    page.goto(link)
    expect(page.locator("#later")).to_have_attribute("data-slice", "10")
    return page


def fitted(page):
    """Show the whole slice, and return the pixels per millimetre."""
    page.keyboard.press("f")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box = page.locator("#later").bounding_box()
    return min(round(box["width"]) / SHAPE[0], round(box["height"]) / SHAPE[1])


def place(page, point):
    scale, box = fitted(page), page.locator("#later").bounding_box()
    return box["x"] + box["width"] / 2 + point[0] * scale, box["y"] + box["height"] / 2 + point[1] * scale


def drag(page, start, end, *, release=True):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    if release:
        page.mouse.up()


def stretch(page, by_mm):
    """Return the start and end of a drag that lengthens the long axis."""
    scale = fitted(page)
    boxes = page.evaluate("[...document.querySelectorAll('#later .handle')].map((e) => e.getBoundingClientRect())")[:2]
    a, b = (complex(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2) for box in boxes)
    end = b + (b - a) / abs(b - a) * by_mm * scale
    return (b.real, b.imag), (end.real, end.imag)


def sign(page, name):
    page.click("#sign")
    page.fill("#signer", name)
    page.click("#confirm")
    expect(page.locator("#notice")).to_contain_text("Signed.")


def lengths(item):
    for part in item.get("ContentSequence", []):
        yield from (float(value.NumericValue) for value in part.get("MeasuredValueSequence", []))
        yield from lengths(part)


def report_of(out, key):
    (file,) = (out / "dicom" / key).glob("SR.*")
    return pydicom.dcmread(file)


def test_a_two_date_read_from_the_first_click_to_the_signature(context, server):
    out, (_, key) = server.desk.folder.path, study_keys(server.link)
    page = context.new_page()
    page.goto(server.link)
    page.get_by_role("cell", name=DATES[0], exact=True).click()
    expect(page.locator("#later")).to_have_attribute("data-slice", "10")
    page.mouse.click(*place(page, MASS))
    page.fill("#reader-name", "Ann")
    page.keyboard.press("Enter")
    expect(page.locator("#numbers")).to_contain_text(re.compile(r"Long axis30\.\d mm 90%: 29\.\d to 3"))
    expect(page.locator("#where")).to_contain_text("lung")
    expect(page.locator("#later .outline")).to_have_count(1)
    page.mouse.click(*place(page, NODE))
    expect(page.locator("#name")).to_have_text("Lesion 2")
    page.click("#node")
    expect(page.locator("#course tbody")).to_contain_text("Lesion 2 node")
    sign(page, "Ann")

    page.locator("#course tbody tr").first.get_by_role("button", name="–").click()
    expect(page.locator("#earlier .caliper")).to_have_count(2)
    expect(page.locator("#place")).to_have_text("")
    expect(page.locator("#later")).to_have_attribute("data-slice", "10")
    page.mouse.click(*place(page, MASS))
    expect(page.locator("#numbers")).to_contain_text("Earlier")
    page.mouse.click(*place(page, NODE))  # It was not chosen first, so the page asks.
    page.locator("#notice").get_by_role("button", name="Lesion 2").click()
    expect(page.locator("#responses")).to_have_text("ResponseBaselinePR")
    page.hover("#later")
    page.mouse.wheel(0, 120)
    for pane in ("#earlier", "#later"):
        expect(page.locator(pane)).to_have_attribute("data-slice", "11")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#later")).to_have_attribute("data-slice", "10")
    model_mm = server.desk.store.study(key).entries[0].finding.long_axis.value
    drag(page, *stretch(page, 8))
    expect(page.locator("#responses")).to_have_text("ResponseBaselineSD")
    expect(page.locator("#plot circle")).to_have_count(2)
    page.fill("#comment", MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text(MARKUP)
    sign(page, "Dr Béa Okafor")

    mass, node = (row for row in read_rows(out / "measurements.csv") if row["date"] == DATES[1])
    corrected = float(mass["long_mm"])
    assert corrected == pytest.approx(model_mm + 8, abs=0.3) and float(mass["model_long_mm"]) == round(model_mm, 2)
    assert (mass["made_by"], mass["reader"], mass["comment"]) == ("calipers", "Ann", MARKUP)
    report = report_of(out, key)
    assert report.VerificationFlag == "VERIFIED" and "Okafor" in str(report.VerifyingObserverSequence[0])
    assert any(value == pytest.approx(corrected, abs=0.06) for value in lengths(report))
    visit = assess_response(read_lesions(out))[-1]
    assert (visit.sum_mm, visit.overall) == (pytest.approx(corrected + float(node["short_mm"]), abs=0.011), "SD")
    with context.expect_page() as printed:
        page.click("#report")
    for words in ("Signed by Dr Béa Okafor", "SD, stable disease", f"{visit.sum_mm:.1f}", MARKUP):
        expect(printed.value.locator("body")).to_contain_text(words)
    assert (out / "reports" / key / "report.html").is_file() and page.title() == "Reading"

    page.bring_to_front()
    page.click("#revert")
    expect(page.locator("#signatures")).to_have_text("Signed✓no")
    server.desk.exporter.flush()
    assert report_of(out, key).VerificationFlag == "UNVERIFIED" and not list((out / "reports" / key).glob("*"))


@contextmanager
def process(*words):
    command = [sys.executable, "-m", "tests.pipelines.view.clinic", *map(str, words), "--no-browser"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0]
        finally:
            server.kill()


def test_a_kill_in_the_middle_of_an_edit_loses_nothing(context, root, tmp_path):
    words = root, "--out", tmp_path, "--port", unused_port()
    with process(*words) as (server, link):
        page = opened(context, f"{link}#{study_keys(link)[0]}")
        page.mouse.click(*place(page, MASS))
        expect(page.locator("#later .handle")).to_have_count(4)
        drag(page, *stretch(page, 5), release=False)
        server.kill()
    page.mouse.up()
    expect(page.locator("#banner")).to_contain_text("Your last edit is not saved yet")
    with process(*words) as (server, new_link):
        page.goto(new_link)
        expect(page.locator("#notice")).to_contain_text("is saved now")
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0 and new_link != link
    (row,) = read_rows(tmp_path / "measurements.csv")
    assert float(row["long_mm"]) - float(row["model_long_mm"]) == pytest.approx(5, abs=0.3)
    assert len(next(ResultFolder(tmp_path).results()).entries[0].history) == 2


@pytest.mark.usefixtures("store_only")
def test_of_two_tabs_neither_overwrites_the_other(context, server):
    key = study_keys(server.link)[0]
    entry = edit(server.link, key, "measure", series="2", point=MASS)[1]["entry"]
    first, second = (opened(context, f"{server.link}#{key}/{entry}", reader) for reader in ("Ann", "Bob"))
    drag(first, *stretch(first, -6), release=False)
    drag(second, *stretch(second, 4))
    expect(first.locator("#where")).to_contain_text("calipers by Bob")
    first.mouse.up()  # It began before Bob's edit, although that has reached this tab since.
    expect(first.locator("#notice")).to_contain_text("changed elsewhere since you saw it")
    assert server.desk.store.study(key).entry(entry).reading.author == "Bob"
    drag(first, *stretch(first, -6))
    expect(second.locator("#where")).to_contain_text("calipers by Ann")
    assert [event.author for event in server.desk.store.history(key, entry)] == ["Ann", "Bob", "Ann"]


@pytest.mark.usefixtures("store_only")
def test_the_viewer_shows_true_hu_and_takes_clicks_questions_and_drawn_calipers(context, tmp_path):
    for number, (name, hu) in enumerate((("Arterial", 40), (MARKUP, 90)), 2):
        write_ct_series(scan({MASS: 30, SATELLITE: 6}, hu), tmp_path / "in", series_number=number, description=name)
    with serving(tmp_path / "in", tmp_path / "out") as server:
        page = opened(context, f"{server.link}#{study_keys(server.link)[0]}")
        pane, (x, y) = page.locator("#later"), place(page, MASS)
        grey = "(c, x) => c.getContext('2d').getImageData(x, c.height / 2, 1, 1).data[0]", x - pane.bounding_box()["x"]
        page.mouse.move(x, y)
        expect(pane).to_contain_text("40 HU\nW 400 L 40")
        expect(pane.locator("svg text").first).to_have_text("A")
        assert pane.locator("canvas").evaluate(*grey) == 128
        drag(page, (x, y), (x + 30, y - 30))
        expect(pane).to_contain_text("W 480 L 0")
        assert pane.locator("canvas").evaluate(*grey) == 149
        for _ in range(12):  # A trackpad's.
            page.mouse.wheel(0, 5)
        expect(pane).to_contain_text("Image 10\n12 / 21")
        page.click("#coronal")
        expect(pane).to_have_attribute("data-slice", "10")
        pane.get_by_label("Series").select_option("3")
        expect(pane.locator("option:checked").last).to_contain_text(MARKUP)
        page.mouse.move(x, y)
        expect(pane).to_contain_text("90 HU")

        page.mouse.click(x, y)
        expect(page.locator("#where")).to_contain_text("series 3")
        page.click("#tool-include")
        page.mouse.click(*place(page, SATELLITE))
        expect(page.locator("#numbers")).to_contain_text("Long axis39.6")
        page.keyboard.press("u")
        expect(page.locator("#numbers")).to_contain_text("Long axis30.")
        page.keyboard.press("m")
        page.mouse.click(*place(page, AIR))
        page.get_by_role("button", name="Draw calipers").click()
        drag(page, place(page, (20, -30)), place(page, (44, -30)))
        expect(page.locator("#name")).to_have_text("Lesion 2")
        drag(page, place(page, (32, -36)), place(page, (32, -24)))
        expect(page.locator("#numbers")).to_have_text(re.compile(r"Long axis(24\.|23\.9).*Short axis(12\.|11\.9)"))

        page.fill("#question", "How wide is the body?")
        page.keyboard.press("Enter")
        expect(page.locator("#answer")).to_have_text("It is so wide.")
        expect(pane).to_contain_text("width 29.0 mm")
        page.click("#organs")
        expect(pane.locator(".outline")).to_have_count(2)
        page.fill("#question", "Will it rain?")
        page.keyboard.press("Enter")
        expect(page.locator("#notice")).to_contain_text("not trained for that")


@pytest.mark.usefixtures("store_only")
def test_the_queue_by_touch_and_decisions_from_the_offline_page(browser, server, tmp_path):
    link, store, (key, later) = server.link, server.desk.store, study_keys(server.link)
    mass = edit(link, key, "measure", series="2", point=MASS)[1]["entry"]
    node = edit(link, key, "measure", series="2", point=NODE)[1]["entry"]
    edit(link, later, "follow")  # Two balls are too little to align by, so neither is found for sure.
    doubtful = sum(entry.finding.status != "measured" for entry in store.study(later).entries)
    with watched(browser, viewport={"width": 768, "height": 1024}, has_touch=True, is_mobile=True) as context:
        page = context.new_page()
        page.add_init_script("localStorage.setItem('reader', 'Ann')")
        page.goto(link)
        expect(page.locator("#rows tr")).to_have_count(4)
        expect(page.locator("#rows tr").nth(doubtful)).to_contain_text("Measured")
        page.fill("#search", DATES[0])
        page.get_by_role("cell", name="Lesion 1").tap()
        expect(page.locator("#later .handle")).to_have_count(4)
        session = context.new_cdp_session(page)
        start, end = stretch(page, 5)
        for kind, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
            touches = [{"x": x, "y": y} for x, y in points]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})
            page.wait_for_timeout(150)  # A finger that leaves at speed is a fling, and the next tap only stops that.
        expect(page.locator("#numbers")).to_contain_text("Long axis35.")
        page.tap("#reject")
        expect(page.locator("#status")).to_contain_text("Rejected")
        page.tap("#undo")
        expect(page.locator("#status")).to_have_text("Measured")
        judge(page, "a")
        expect(page.locator("#status")).to_contain_text("Accepted")
        page.reload()
        page.tap("#clear")
        expect(page.locator("#status")).to_have_text("Measured")
        assert not store.study(key).entry(mass).verdict

        mark = store.study(key).entry(node).reading.mark
        lines = ["id;decision;decided_at", f"{mark};rejected;2099-01-01T00:00:00Z", "f0;accepted;"]
        (table := tmp_path / "decisions.csv").write_text("\n".join(lines), "utf-16")
        page.tap("#back")
        page.set_input_files("#import-file", table)
        page.fill("#reader-name", "Cy")
        page.keyboard.press("Enter")
        expect(page.locator("#banner")).to_contain_text("added: 1. Already here: 0. Left out: 1, from line 3")
        assert store.study(key).entry(node).verdict.author == "Cy"

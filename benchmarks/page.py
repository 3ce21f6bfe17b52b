"""Time the reading page in Chromium: `python -m benchmarks.page [--quick]`.

The server is `medvlm view` with the bundled model. The browser is the system's, without a GPU, at 1280 x 720.
"""

from __future__ import annotations

import argparse
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.timing import LESIONS, MEDVLM
from dicom_tools import Finding, Measurement, Series
from dicom_tools.ct_writer import write_ct_series
from medvlm_num.study import Observation
from pipelines.outputs.publish import publish
from pipelines.phantoms import make_phantom
from pipelines.results import ResultFolder, Run

FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
    --disable-sync"""
FINDINGS_PER_STUDY, SCROLLED_PER_STUDY = 10, 100

# Each runs in the page, so that no time is spent in driving the browser.
HELPERS = """
localStorage.setItem("reader", "Benchmark");
window.until = (test) => new Promise((done) => {
  const look = () => (test() ? done(performance.now()) : requestAnimationFrame(look));
  look();
});
window.timed = async (act, test) => {
  const start = performance.now();
  act();
  return (await until(test) - start) / 1000;
};
window.slice = () => document.getElementById("later").dataset.slice;
window.goTo = (n) => {
  const slider = document.querySelector("#later input");
  slider.value = n;
  slider.dispatchEvent(new Event("input"));
};
// A slice counts once it is drawn, and none is skipped.
window.scrollThrough = async (first, count) => {
  await timed(() => goTo(first), () => slice() === `${first}`);
  const start = performance.now(), pane = document.getElementById("later");
  for (let n = first + 1; n < first + count; n++) {
    await timed(() => pane.dispatchEvent(new WheelEvent("wheel", { deltaY: 120 })), () => slice() === `${n}`);
  }
  return (count - 1) / ((performance.now() - start) / 1000);
};
addEventListener("pointerup", () => { window.clicked = performance.now(); }, true);
"""
OPEN = """(n) => timed(() => document.querySelectorAll("#rows tr")[n].click(),
  () => slice() && document.getElementById("who").textContent.includes(`P${String(n).padStart(2, "0")}`))"""


@contextmanager
def reading(browser: Browser, root: Path, out: Path) -> Iterator[tuple[Page, str, psutil.Process]]:
    """Yield a blank page, the link and the server."""
    with subprocess.Popen(
        [*MEDVLM, "view", root, "--out", out, "--port", "0", "--no-browser"], stdout=subprocess.PIPE
    ) as server:
        try:
            link = re.search(r"http\S+", server.stdout.readline().decode())[0]
            with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
                context.add_init_script(HELPERS)
                yield context.new_page(), link, psutil.Process(server.pid)
        finally:
            server.terminate()


def row(what: str, value: str) -> None:
    print(f"| {what} | {value} |", flush=True)


def show_studies(page: Page, link: str, count: int) -> None:
    page.goto(f"{link}#studies")
    page.locator("#rows tr").nth(count - 1).wait_for(timeout=600_000)
    if not page.locator("th[aria-sort]", has_text="Patient").count():
        page.get_by_role("columnheader", name="Patient").click()


def time_large_study(browser: Browser, folder: Path, slices: int) -> None:
    step_mm = 240 / slices
    scan = make_phantom(LESIONS, z_range_mm=(-160, 80 - step_mm), slice_mm=step_mm)
    write_ct_series(scan, folder / "large", patient_id="P00")
    with reading(browser, folder / "large", folder / "large-out") as (page, link, _):
        show_studies(page, link, 1)
        row(f"First image of {slices} slices", f"{page.evaluate(OPEN, 0):.2f} s")
        for words in ("for the first time", "again"):
            rate = page.evaluate("(count) => scrollThrough(0, count)", slices // 2)
            row(f"Scrolling through slices {words}", f"{rate:.0f} a second")
        box, times = page.locator("#later").bounding_box(), []
        px_per_mm = min(box["width"], box["height"]) / (scan.shape[0] * scan.spacing_mm[0])
        for count, lesion in enumerate(LESIONS, 1):
            i, j, k = scan.to_voxel(lesion.centre_lps)
            page.evaluate("(n) => timed(() => goTo(n), () => slice() === `${n}`)", slices - 1 - round(k))
            x, y = ((index - (scan.shape[0] - 1) / 2) * scan.spacing_mm[0] * px_per_mm for index in (i, j))
            page.evaluate(f"""() => {{ window.drawn = until(() => document.querySelector("#later .caliper")
                && document.querySelectorAll("#course tbody tr").length === {count}); }}""")
            page.mouse.click(box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y)
            page.locator("#course tbody tr").nth(count - 1).wait_for()
            times.append(page.evaluate("async () => (await drawn - clicked) / 1000"))
        row("From a click to calipers", f"{statistics.median(times):.2f} s (slowest {max(times):.2f} s)")


def time_long_list(browser: Browser, folder: Path, findings: int) -> None:
    with ResultFolder(folder / "long-out") as results:
        with results.store.db.transaction():
            for n in range(findings // FINDINGS_PER_STUDY):
                identity = Series(f"1.{n}", study_date="2024-01-01", patient_id=f"P{n}")
                key = results.store.enrol(identity, f"/{n}").key
                sizes = [Measurement("long axis", mm, mm - 1, mm + 1 + n % 7, "mm") for mm in range(10, 20)]
                found = [Finding("measured", point_lps=(50 * m.value, 0, 0), long_axis=m) for m in sizes]
                results.store.record(key, [Observation("point", f, asked=str(f.point_lps)) for f in found], Run())
        publish(results)
    (root := folder / "empty").mkdir()
    with reading(browser, root, results.path) as (page, link, _):
        for name, address in (("medvlm view", link), ("index.html", (results.path / "index.html").as_uri())):
            page.goto(address, wait_until="commit")
            shown_ms = page.evaluate("until(() => document.querySelector('#rows tr'))")
            sort = page.evaluate("timed(() => document.querySelectorAll('#head th')[5].click(), () => true)")
            search = page.evaluate("""timed(() => {
                const box = document.getElementById("search");
                box.value = "P12";
                box.dispatchEvent(new Event("input"));
            }, () => true)""")
            row(
                f"{findings:,} findings in {name}: list, sort, search",
                f"{shown_ms / 1000:.2f}, {sort:.2f}, {search:.2f} s",
            )


def watch_memory(browser: Browser, folder: Path, studies: int) -> None:
    scan = make_phantom(LESIONS, z_range_mm=(-SCROLLED_PER_STUDY, -1), slice_mm=1)
    for n in range(studies):
        write_ct_series(scan, folder / "many" / str(n), patient_id=f"P{n:02}")
    with reading(browser, folder / "many", folder / "many-out") as (page, link, server):
        show_studies(page, link, studies)
        for n in range(studies):
            page.evaluate(OPEN, n)
            page.evaluate("(count) => scrollThrough(0, count)", SCROLLED_PER_STUDY)
            page.click("#back")
            if n + 1 in (studies // 5, studies // 2, studies):
                tabs = [
                    p for p in psutil.Process().children(recursive=True) if "--type=renderer" in " ".join(p.cmdline())
                ]
                ours, tab = server.memory_info().rss >> 20, max(p.memory_info().rss for p in tabs) >> 20
                row(f"Memory after {n + 1} studies: server, tab", f"{ours} MiB, {tab} MiB")


def main() -> None:
    parts = {
        "study": (time_large_study, 600, 60),
        "list": (time_long_list, 10_000, 200),
        "memory": (watch_memory, 50, 5),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small inputs, to see that everything runs")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    print("| What | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for name, (part, *sizes) in parts.items():
            if args.only in (None, name):
                part(browser, Path(folder), sizes[args.quick])


if __name__ == "__main__":
    main()

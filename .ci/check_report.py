"""Opens a report in headless Chromium, with no network, and uses it as a reader would.

Usage: check_report.py PROGRAM SCRATCH. It leaves wide.png and narrow.png in SCRATCH.
"""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

# No name can hold a slash, so the first is a directory within another.
SCRIPT = "<script>alert(1)</script>"
MARKUP = "<img src=x onerror=alert(2)><a href='x'>&amp;"
FORMULA = "=HYPERLINK(1)"
LAYOUT = "user_name,size,atime,mtime,path"


def make_report(program: str, scratch: Path) -> Path:
    listing, report = scratch / "odd.csv", scratch / "report.html"
    with listing.open("w", newline="") as file:
        csv.writer(file).writerows(
            [
                [FORMULA, 5 << 30, 1, 1, f"/{SCRIPT}/{SCRIPT}"],
                [SCRIPT, 3 << 30, 1, 1, f"/{MARKUP}/inner/deeper/a"],
                ["ada", 1 << 30, 4 * 10**9, 4 * 10**9, f"/{MARKUP}/b"],
            ]
        )
    source = ["--listing", str(listing), "--layout", LAYOUT]
    command = [program, "report", *source, "--title", SCRIPT, "-o", str(report)]
    subprocess.run(command, check=True)
    return report


def check_figures(page: Page) -> None:
    expect(page.locator("h1")).to_have_text(SCRIPT)
    tiles = page.locator(".tile strong")
    expect(tiles).to_have_text(["9.0 GiB", "3", "89%"])
    users = page.locator("section", has=page.get_by_role("heading", name="Users"))
    expect(users.locator("td:first-child")).to_have_text([FORMULA, SCRIPT, "ada"])
    with page.expect_download() as download:
        users.get_by_role("button").click()
    with Path(download.value.path()).open(encoding="utf-8-sig", newline="") as file:
        names = [row["name"] for row in csv.DictReader(file)]
    assert names == [f"'{FORMULA}", SCRIPT, "ada"], names


def check_treemap(page: Page) -> None:
    labels = page.locator(".treemap .slice text")
    expect(labels.filter(has_text="deeper")).to_have_count(0)
    labels.filter(has_text=MARKUP).click(force=True)
    expect(labels.filter(has_text="deeper")).to_have_count(1)
    expect(page.locator("main img, main a, main script")).to_have_count(0)


def main(program: str, scratch: Path) -> None:
    address = make_report(program, scratch).as_uri()
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("console", lambda it: faults.append(it.text))
        page.on("pageerror", lambda it: faults.append(it.message))
        page.on("dialog", lambda it: faults.append(f"a script ran: {it.message}"))
        page.on("request", lambda it: faults.extend({it.url} - {address}))
        for name, width in [("narrow", 390), ("wide", 1280)]:
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(address)
            check_figures(page)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.screenshot(path=scratch / f"{name}.png", full_page=True)
        check_treemap(page)
    assert not faults, faults


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

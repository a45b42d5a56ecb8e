"""Remake the manual's picture of the Frontier, from the shipped policy's evaluation.

python -m benchmarks.dashboard_picture
"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from thinkrate.router.files.policies import load_policy
from thinkrate.router.learning.versions.evaluations import beside
from thinkrate.services.dashboard.report import render

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "frontier.png"
WIDTH, MARGIN = 1280, 12


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        report = Path(folder, "report.html")
        report.write_text(render([beside(load_policy(None), None)]), encoding="utf-8")
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200}, device_scale_factor=1.5)
        page.set_default_timeout(120_000)
        page.goto(report.as_uri())
        page.wait_for_selector(".plot[aria-busy=false]")
        top, chart = (page.locator(part).bounding_box() for part in ("main", ".with-side"))
        height = chart["y"] + chart["height"] + MARGIN - top["y"]
        page.screenshot(path=PICTURE, clip={"x": 0, "y": top["y"], "width": WIDTH, "height": height})


if __name__ == "__main__":
    main()

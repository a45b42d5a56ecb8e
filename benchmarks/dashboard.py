"""How soon each view of the dashboard is ready on a large log, and what an open one costs the router.

    python -m benchmarks.dashboard STATE

STATE is a state folder with a large log, which gains some requests. To make one:

    python benchmarks/outcome_log.py size --requests 1000000 --state STATE

Each figure is the best of a few runs.
The page's CPU is that of its main thread. On a busy machine, trust the CPU and not the wall time.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import httpx2
import psutil
from playwright.sync_api import sync_playwright

from tests.support.commands import serve_command
from tests.support.wire import MODEL, running_wire

RUNS = 3
OPEN_SECONDS = 16
CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hello."}]}
FIGURES = "view => document.querySelector(`main[data-view=${view}][aria-busy=false]`)"
CHARTS = "() => !document.querySelector('[aria-busy=true]')"


def cpu_of(router):
    return sum(router.cpu_times()[:2])


def visit(page, router, url, view):
    """Seconds until the figures are shown and until the charts are; and the page's and the router's CPU."""
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    began, spent = time.monotonic(), cpu_of(router)
    page.goto(f"{url}/dashboard#{view}", wait_until="commit")
    page.wait_for_function(FIGURES, arg=view.partition("/")[0], polling=20)
    figures = time.monotonic() - began
    page.wait_for_function(CHARTS, polling=20)
    seconds = time.monotonic() - began
    metrics = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
    session.detach()
    return figures, seconds, metrics["TaskDuration"], cpu_of(router) - spent


def report(name, runs):
    figures, charts, page, router = map(min, zip(*runs, strict=True))
    print(f"{name:<28}{figures:>8.2f}{charts:>8.2f}{page:>10.2f}{router:>12.2f}", flush=True)


def time_views(browser, router, url):
    id = httpx2.get(f"{url}/dashboard/api/requests").json()["rows"][0]["id"]
    views = ["frontier", "overview", "live", "requests", "learning", f"requests/{id}", "playground"]
    print(f"{'Seconds until ready':<28}{'figures':>8}{'charts':>8}{'page CPU':>10}{'router CPU':>12}")
    first, later = [], []
    for _ in range(RUNS):
        with browser.new_context() as context:
            page = context.new_page()
            first.append(visit(page, router, url, "frontier"))
            later.append([visit(page, router, url, view) for view in (*views[1:], views[0])])
    report("frontier, on a first visit", first)
    for view, runs in zip((*views[1:], views[0]), zip(*later, strict=True), strict=True):
        report("one request" if "/" in view else view, runs)


def time_reads(router, url):
    print(f"\n{'Router CPU for a read':<44}{'ms':>6}")
    reads = [f"traffic?period={period}" for period in ("hour", "hours", "month", "year")]
    reads += ["overview?period=week", "requests?order=cost", "requests?limit=1000", "requests?strategy=none"]
    for read in (*reads, "filters", "failures", "now", "frontier"):
        spent = cpu_of(router)
        httpx2.get(f"{url}/dashboard/api/{read}", timeout=60).raise_for_status()
        print(f"{read:<44}{1000 * (cpu_of(router) - spent):>6.0f}")


def route(router, url):
    """Twenty requests a second: each one's latency, and the router's share of a core."""
    latencies, began, spent = [], time.monotonic(), cpu_of(router)
    with httpx2.Client(base_url=url) as http:
        for tick in range(20 * OPEN_SECONDS):
            time.sleep(max(0, began + tick / 20 - time.monotonic()))
            latencies.append(
                http.post("/v1/chat/completions", json=CHAT).raise_for_status().elapsed.total_seconds()
            )
    return (
        median(latencies),
        quantiles(latencies, n=20)[-1],
        (cpu_of(router) - spent) / (time.monotonic() - began),
    )


def time_routing(browser, router, url):
    runs = {"closed": [], "open at Overview": [], "open at Live": []}
    for _ in range(RUNS):
        runs["closed"].append(route(router, url))
        for view in ("Overview", "Live"):
            with browser.new_context() as context:
                visit(context.new_page(), router, url, view.lower())
                runs[f"open at {view}"].append(route(router, url))
    print(f"\n{'Routing, with the dashboard':<28}{'median ms':>10}{'95th ms':>10}{'CPU':>8}")
    for name, own in runs.items():
        middle, tail, share = map(min, zip(*own, strict=True))
        print(f"{name:<28}{1000 * middle:>10.1f}{1000 * tail:>10.1f}{share:>8.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("state", type=Path)
    options = (
        "--state",
        parser.parse_args().state.resolve(),
        "--keep-requests",
        "100000000",
        "--mlflow",
        "off",
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        running_wire() as wire,
        serve_command(Path(folder), "--upstream", wire.url, *options) as (process, url),
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        router = psutil.Process(process.pid)
        route(router, url)
        time_reads(router, url)
        time_views(browser, router, url)
        time_routing(browser, router, url)


if __name__ == "__main__":
    main()

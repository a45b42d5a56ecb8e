import pytest
from playwright.sync_api import expect

EMPTY = {
    "Overview": "Name what you would run otherwise",
    "Live": "No requests in this period",
    "Learning": "The bandit has seen no traffic yet",
    "Requests": "No requests found",
    "Playground": "Nothing asked yet",
    "Frontier": "No request was answered in the last hour",
}


def test_every_view_says_what_to_do_before_any_traffic_and_fits_400_px(screen, served):
    page = screen.page
    page.set_viewport_size({"width": 400, "height": 800})
    page.emulate_media(color_scheme="dark")
    screen.open(served, "")
    expect(page.locator("[aria-current=page]")).to_have_text("Overview")
    expect(page.locator(".command").first).to_have_text(f"{served.url}/v1")
    for name, advice in EMPTY.items():
        page.get_by_role("link", name=name, exact=True).press("Enter")
        expect(page.get_by_text(advice)).to_be_visible()
        expect(page.locator("[aria-current=page]")).to_have_text(name)
        assert not screen.settle().overflows()

    def looks():
        chart = screen.traces("Budget against accuracy")["thinkrate"]["marker"]["color"]
        return page.evaluate("getComputedStyle(document.body).backgroundColor"), chart

    dark = looks()
    page.get_by_role("button", name="Light theme").press("Space")
    assert all(before != after for before, after in zip(dark, looks(), strict=True))

    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("link", name="Live", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("Check that it is running.")
    page.unroute("**/api/**")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text(EMPTY["Live"])).to_be_visible()
    screen.excuse("ERR_FAILED")


@pytest.mark.parametrize("view", ["overview", "live"])
def test_a_router_that_hangs_leaves_figures_marked_as_old(screen, served, view):
    page, hung = screen.page, []
    page.clock.install()
    screen.open(served, view)
    page.route("**/api/now*", lambda route: hung.append(route))
    with page.expect_request("**/api/now*"):
        page.clock.fast_forward(15_000)
    page.clock.fast_forward(15_000)
    expect(page.get_by_role("alert")).to_contain_text(
        "not current. The router did not answer within 15 seconds."
    )
    expect(page.locator("main > :last-child")).to_have_css("opacity", "0.5")

    page.unroute_all(behavior="ignoreErrors")
    page.clock.fast_forward(15_000)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_files_are_cached_compressed_and_only_our_own(served):
    page = served.http.get("/dashboard")
    assert "unsafe" not in page.headers["content-security-policy"]
    library = served.http.get("/dashboard/static/plotly.min.js")
    assert library.headers["content-encoding"] == "gzip" and "plotly.js" in library.text[:100]
    again = served.http.get(
        "/dashboard/static/plotly.min.js", headers={"If-None-Match": library.headers["etag"]}
    )
    assert (again.status_code, again.content) == (304, b"")
    plain = served.http.get("/dashboard/static/dom.js", headers={"Accept-Encoding": "identity"})
    assert "content-encoding" not in plain.headers and "export function h" in plain.text
    for name in ("missing.js", "page.html", "..%2Froutes.py"):
        assert served.http.get(f"/dashboard/static/{name}").status_code == 404

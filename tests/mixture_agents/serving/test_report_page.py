"""The live report, as Chromium shows it at a phone's width."""

import pytest

from tests import browser
from tests.mixture_agents.serving.running import Running

MARKUP = '<img src=x onerror="document.title=1">'
ON_A_PHONE = """<iframe src="report.html" width="360" height="640"></iframe>
<script>addEventListener("load", () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  fetch("/", {method: "POST", body: JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frames[0].performance.getEntriesByType("resource").map(each => each.name),
    active: all("img, script").length,
    opening: page.querySelector("h1 + *").innerText,
    captions: all("figcaption").map(each => each.innerText),
    cells: all("td").map(each => each.innerText),
    widths: all("svg").map(each => each.getBoundingClientRect().width)})})})
</script>"""


@pytest.mark.slow
@browser.needs_browser
def test_it_opens_with_the_lift_fits_a_phone_and_shows_callers_text_as_text(tmp_path):
    rules = {"control": "hat", "holdout": 0.3, "caps": {"hat": 0.8}}
    contexts = [{"user": f"u{n}", "from": [MARKUP, "home"][n % 2]} for n in range(200)]
    with Running(tmp_path / "run", ["hat", MARKUP], unit="user", rules=rules) as server:
        for _ in range(3):
            server.teach(contexts, lambda _: MARKUP)
            server.wait_until_learnt()
        headline, page = server.call("/v1/lift")["headline"], server.call("/v1/report")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "phone.html").write_text(ON_A_PHONE, encoding="utf-8")
    seen = browser.posted_by(tmp_path / "phone.html")
    assert seen["opening"].startswith(headline)
    assert "lift" in seen["captions"][0].lower()
    assert seen["captions"][-1] == "The service's health"
    assert (seen["overflow"], seen["fetched"], seen["active"]) == (0, [], 0)
    assert MARKUP in seen["cells"]
    assert min(seen["widths"]) > 280

import shutil
from dataclasses import replace

import onnx
import pytest
from fixtures.peers import convnet, samples_for

import onnxq
from onnxq.analysis import compare as compare_module
from onnxq.analysis.reporting.page import render_page

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
# A busy machine takes seconds to draw.
expect.set_options(timeout=30_000)

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><a href='x'>&amp;{{7*7}}%{y}"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def opened(browser):
    """Open a file offline. The test fails if the page reports an error, or asks for anything."""
    viewport, permissions = {"width": 1200, "height": 1400}, ["clipboard-read", "clipboard-write"]
    context = browser.new_context(offline=True, viewport=viewport, permissions=permissions)
    page, errors, requests = context.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_(path):
        page.goto(path.as_uri())
        page.wait_for_selector("#depth .point")
        return page

    yield open_
    context.close()
    assert not errors and len(requests) == 1


def column(page, index):
    cells = f"#layers tr:not([hidden]) td:nth-child({index + 1})"
    return page.evaluate("s => [...document.querySelectorAll(s)].map(c => c.textContent)", cells)


def test_the_page_draws_copies_and_keeps_names_as_text(opened, tmp_path):
    origin = convnet()
    for node in origin.graph.node:
        node.name += HOSTILE
        for names in (node.input, node.output):
            names[:] = [name + HOSTILE if name == "pooled" else name for name in names]
    paths = [tmp_path / name for name in ("<b>origin.onnx", "<i>fp8.onnx", "r.html")]
    onnx.save(origin, paths[0])
    onnxq.convert(origin, precision="fp8", data=samples_for(origin)).save(paths[1])
    result = onnxq.compare(*paths[:2], all=True, html=paths[2])
    page = opened(paths[2])

    assert page.locator("main > *").first.get_attribute("id") == "verdict"
    assert column(page, 2) == [layer.name for layer in result.layers]
    expect(page.locator("#depth .point")).to_have_count(2 * len(result.layers))
    page.locator("#depth .point").last.hover(force=True)
    expect(page.locator("#depth .hovertext")).to_contain_text(HOSTILE)
    page.locator("#histograms .plot").first.scroll_into_view_if_needed()
    expect(page.locator("#histograms .barlayer .point").first).to_be_attached()
    assert page.locator("main :is(img, a, i)").count() == 0
    assert page.title().startswith(str(paths[1]))

    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("pre").text_content()


def test_two_thousand_layers_can_be_sorted_and_searched(opened, files, tmp_path, monkeypatch):
    def multiplied(comparer, result, command):
        """Measuring so many would take most of a minute, and show no more of the page."""
        first = result.layers[0]
        errors = (replace(first.isolated, sqnr_db=i * 7 % 2000 / 10 - 20) for i in range(2000))
        layers = [
            replace(first, name=f"/block/{i}/Conv", alias=f"Conv_{i}", isolated=error)
            for i, error in enumerate(errors)
        ]
        return render_page(comparer, replace(result, layers=layers), command)

    monkeypatch.setattr(compare_module, "render_page", multiplied)
    onnxq.compare("origin.onnx", "fp8.onnx", html="r.html")
    page = opened(tmp_path / "r.html")
    table = page.locator("#layers")
    assert page.locator("#depth .point").count() == 4000

    table.locator("th").nth(6).click()
    assert column(page, 6) == [f"{i / 10 - 20:.1f} dB" for i in range(2000)]
    table.locator("input").fill("FP8 block/199")
    expect(table.locator("output")).to_have_text("11 of 2000")
    ascending = ["Conv_199", *(f"Conv_{i}" for i in range(1990, 2000))]
    for expected in (ascending, ascending[::-1]):
        table.locator("th").nth(1).click()
        assert column(page, 1) == expected

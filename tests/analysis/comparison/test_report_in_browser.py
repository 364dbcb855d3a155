import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
from fixtures.detectors import SIDE, laid_out, pictures, replaying, scene
from fixtures.peers import convnet, samples_for

import onnxq
from onnxq.analysis import compare as compare_module
from onnxq.analysis.reporting.page import render_page
from onnxq.analysis.scoring import Scorer
from onnxq.io.spool import Spool

pytestmark = pytest.mark.sweep
sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
# A busy machine takes seconds to draw.
expect.set_options(timeout=30_000)

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><a href='x'>&amp;{{7*7}}%{y}"
CLIPBOARD = ["clipboard-read", "clipboard-write"]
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
    contexts, errors, requests = [], [], []

    def open_(path, width=1200, height=1400, **device):
        device |= {"viewport": {"width": width, "height": height}, "offline": True}
        contexts.append(browser.new_context(permissions=CLIPBOARD, **device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not errors and len(requests) == len(contexts)


@pytest.fixture
def changes(opened, tmp_path):
    """Return the samples that are shown for two models with these outputs."""

    def compared(before, after, **options):
        path, models = tmp_path / "r.html", (replaying(**x) for x in (before, after))
        onnxq.compare(*models, data=pictures(16), html=path, **options)
        return opened(path).locator("#changes .sample")

    return compared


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
    np.savez(data := tmp_path / "<a>.npz", **samples_for(origin))
    with pytest.raises(onnxq.OnnxqError) as failure:
        onnxq.compare(*paths[:2], data=data, all=True, min_sqnr=90, html=paths[2])
    page, result = opened(paths[2]), failure.value.comparison

    assert page.locator("main > *").first.get_attribute("id") == "verdict"
    assert column(page, 2) == [layer.name for layer in result.layers]
    expect(page.locator("#depth .point")).to_have_count(2 * len(result.layers))
    page.locator("#depth .point").last.hover(force=True)
    expect(page.locator("#depth .hovertext")).to_contain_text(HOSTILE)
    page.locator("#histograms .plot").first.scroll_into_view_if_needed()
    expect(page.locator("#histograms .barlayer .point").first).to_be_attached()
    page.locator("#roundings button", has_text=HOSTILE).click()
    expect(page.locator("dialog figcaption")).to_contain_text(HOSTILE)
    assert page.locator(":is(main, dialog) :is(img:not(.picture), a, i)").count() == 0
    page.get_by_role("button", name="Close").click()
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
        layers[1234] = replace(layers[1234], name=first.name)
        return render_page(comparer, replace(result, layers=layers), command)

    monkeypatch.setattr(compare_module, "render_page", multiplied)
    onnxq.compare("origin.onnx", "fp8.onnx", html="r.html")
    page = opened(tmp_path / "r.html")
    table = page.locator("#layers")
    expect(page.locator("#depth .point")).to_have_count(4000)

    table.locator("th").nth(6).click()
    assert column(page, 6) == [f"{i / 10 - 20:.1f} dB" for i in range(2000)]
    table.locator("input").fill("FP8 block/199")
    expect(table.locator("output")).to_have_text("11 of 2000")
    ascending = ["Conv_199", *(f"Conv_{i}" for i in range(1990, 2000))]
    for expected in (ascending, ascending[::-1]):
        table.locator("th").nth(1).click()
        assert column(page, 1) == expected

    table.locator("input").fill("Conv_1234")
    table.get_by_role("button", name="Conv_1234").click()
    expect(page.locator("dialog .barlayer .trace")).to_have_count(2)
    expect(page.locator("dialog figcaption").last).to_contain_text("Weights e4m3fn")


def test_a_dark_phone_fits_the_tables_and_scrolls_over_a_plot(opened, files, tmp_path):
    onnxq.compare("origin.onnx", "fp8.onnx", data="data.npz", all=True, html="r.html")
    phone = {"has_touch": True, "is_mobile": True, "color_scheme": "dark"}
    page = opened(tmp_path / "r.html", 360, 700, **phone)
    for table in page.locator("table").all():
        table.scroll_into_view_if_needed()
        assert table.evaluate("t => t.scrollWidth <= t.parentElement.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#layers tbody button").last.tap()
    expect(page.locator("dialog .barlayer .point").first).to_be_attached()
    page.get_by_role("button", name="Close").tap()

    plot = page.locator("#depth .plot")
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    expect(plot.locator(".point").first).to_be_attached()
    start, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, y in [("Start", 400), ("Move", 360), ("Move", 300), ("Move", 240), ("End", None)]:
        points = [{"x": 200, "y": y}] if y else []
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_function("start => scrollY > start + 50", arg=start, timeout=10_000)

    for scheme, colour in (("dark", "rgb(22, 29, 43)"), ("light", "rgb(255, 255, 255)")):
        page.emulate_media(color_scheme=scheme)
        for surface in (page.locator("#depth"), plot.locator(".main-svg").first):
            expect(surface).to_have_css("background-color", colour)


def test_a_lost_box_is_marked_where_it_was(changes):
    boxes, objectness, classes = scene()
    fewer = objectness.copy()
    fewer[5, 29] = 1e-3
    sample = changes(*(laid_out("yolox", boxes, x, classes) for x in (objectness, fewer)))
    expect(sample).to_contain_text(["Sample 6"])
    expect(sample.locator("figcaption div")).to_have_text(["3 boxes, 1 only here", "2 boxes"])
    frame, box = (sample.locator(x).first.bounding_box() for x in (".picture", ".box.alone"))
    place = [box["x"] - frame["x"], box["y"] - frame["y"], box["width"], box["height"]]
    centre, size = boxes[5, 29].reshape(2, 2)
    expected = [*(centre - size / 2), *size]
    assert np.multiply(place, SIDE / frame["width"]) == pytest.approx(expected, abs=0.5)
    assert sample.locator(".picture").first.evaluate("image => image.naturalWidth") == SIDE


def test_masks_are_drawn_side_by_side(changes):
    masks = np.zeros((2, 16, 32, 32), np.int64)
    masks[:, :, :16], masks[1, 2, :4] = 1, 2
    sample = changes({"y": masks[0]}, {"y": masks[1]}, task="segmentation")
    expect(sample.locator("h3")).to_have_text("Sample 3 128 of 1,024 pixels changed")
    lines = ["class 1: 50.0%", "class 2: 0.0%", "class 1: 37.5%", "class 2: 12.5%"]
    expect(sample.locator("figcaption div")).to_have_text(lines)
    assert sample.locator(".mask").evaluate_all("x => x.map(i => i.naturalWidth)") == [32, 32]


def test_classes_are_shown_under_the_users_text_which_stays_text(changes, monkeypatch):
    def named(scorer, batches, answer=Scorer._answer):
        answer(scorer, Spool(replace(batch, names=(HOSTILE,)) for batch in batches))

    monkeypatch.setattr(Scorer, "_answer", named)
    scores = np.tile([0.7, 0.2, 0.1], (2, 16, 1))
    scores[1, 4] = 0.1, 0.3, 0.6
    sample = changes({"probs": scores[0]}, {"probs": scores[1]})
    expect(sample.locator("h3")).to_have_text(HOSTILE)
    expect(sample.locator("figcaption div")).to_have_text(["class 0, 70%", "class 2, 60%"])
    assert sample.locator("img, a").count() == 1

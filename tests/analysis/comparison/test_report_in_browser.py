import re
import shutil
from dataclasses import replace
from itertools import combinations

import numpy as np
import onnx
import pytest
from fixtures.detectors import SIDE, laid_out, pictures, replaying, scene
from fixtures.peers import chain, convnet, samples_for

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
RECTANGLE = "x => x.getBoundingClientRect().toJSON()"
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
    contexts, errors, requests, paths = [], [], [], set()

    def open_(path, width=1200, height=1400, **device):
        device |= {"viewport": {"width": width, "height": height}, "offline": True}
        contexts.append(browser.new_context(permissions=CLIPBOARD, **device))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        paths.add(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not errors and {*requests} == paths


@pytest.fixture
def changes(opened, tmp_path):
    """Return the samples that are shown for two models with these outputs."""

    def compared(before, after, width=1200, metadata=None, **options):
        path, models = tmp_path / "r.html", [replaying(**x) for x in (before, after)]
        onnx.helper.set_model_props(models[0], metadata or {})
        onnxq.compare(*models, data=pictures(16), html=path, **options)
        return opened(path, width).locator("#changes .sample")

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
    expect(page.locator("#values figcaption")).to_contain_text(HOSTILE)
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
    expect(sample.locator("figcaption div")).to_have_text(
        [re.compile(x) for x in ("3 boxes", r"−1 class \d, \d+%", "2 boxes")]
    )
    frame, box = (sample.locator(x).first.evaluate(RECTANGLE) for x in (".picture", "path.lost"))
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
    sample = changes(
        {"probs": scores[0]},
        {"probs": scores[1]},
        metadata={"names": repr(["cat", "dog", HOSTILE])},
    )
    expect(sample.locator("h3")).to_have_text(HOSTILE)
    expect(sample.locator("figcaption div")).to_have_text(["cat, 70%", f"{HOSTILE[:60]}…, 60%"])
    assert sample.locator("img, a").count() == 1


@pytest.fixture
def long_table(opened, tmp_path):
    origin = chain(40, width=16)
    converted = onnxq.convert(origin, precision="int8_weight").model
    onnxq.compare(origin, converted, html=tmp_path / "r.html")
    table = opened(tmp_path / "r.html").locator("#layers")
    table.scroll_into_view_if_needed()
    return table


def test_sorting_and_searching_show_the_first_row(long_table):
    scroller = long_table.locator(".scroller")
    sort = long_table.get_by_role("button", name="Isolated SQNR").click
    for change in (sort, lambda: long_table.locator("input").fill("int8")):
        assert scroller.evaluate("x => (x.scrollTop = 400, x.scrollTop)") == 400
        change()
        expect(long_table.locator("tbody tr").first).to_be_in_viewport(timeout=5000)
        assert scroller.evaluate("x => x.scrollTop") == 0


def test_the_search_box_and_the_table_agree_after_back(long_table):
    page, search = long_table.page, long_table.locator("input")
    search.press_sequentially("_37")
    expect(long_table.locator("output")).to_have_text("1 of 40")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#depth .point").first).to_be_attached()
    assert (search.input_value(), len(column(page, 1))) in [("_37", 1), ("", 40)]


@pytest.mark.parametrize("width", [360, 1200])
def test_a_crowd_of_lost_and_new_boxes_can_be_told_apart_and_enlarged(changes, width):
    boxes, objectness, classes = scene()
    objectness[5, 8:14], boxes[5, 8:14] = 0.9, (60, 3, 6, 6)
    classes[5, 8:14] = np.eye(6) * 0.9 + 0.01
    moved = boxes.copy()
    moved[5, 8:14, :2] = 32
    sample = changes(*(laid_out("yolox", x, objectness, classes) for x in (boxes, moved)), width)
    page, dialog = sample.page, sample.page.locator("#enlarged")
    expect(sample.locator("h3")).to_contain_text("6 lost, 6 new, 2 kept")
    expect(page.locator(".legend")).to_contain_text(re.compile("Lost.*New.*Kept", re.DOTALL))
    strokes = "x => [getComputedStyle(x).strokeWidth, getComputedStyle(x).strokeDasharray].join()"
    kinds = (sample.locator(f"path.{kind}").first for kind in ("lost", "new", "kept"))
    assert len({path.evaluate(strokes) for path in kinds}) == 3
    badges = [x.evaluate(RECTANGLE) for x in sample.locator("g.badge").all()]
    assert len(badges) == 12
    for a, b in combinations(badges, 2):
        assert max(abs(a["x"] - b["x"]) - a["width"], abs(a["y"] - b["y"]) - a["height"]) > 0

    small = sample.locator(".frame").first
    small.press("Enter")
    assert (
        dialog.locator(".frame").first.bounding_box()["width"] > 1.9 * small.bounding_box()["width"]
    )
    expect(dialog.locator("g.badge")).to_have_count(12)
    assert dialog.evaluate("x => x.scrollWidth <= x.clientWidth")
    page.keyboard.press("Escape")
    expect(small).to_be_focused()


def test_both_sounds_play_one_at_a_time(changes):
    sounds = np.tile(np.sin(np.arange(22050) / 9), (2, 16, 1))
    sounds[1, 3] /= 2
    told = {"task": "audio", "metadata": {"sample_rate": "11025"}}
    sample = changes({"y": sounds[0]}, {"y": sounds[1]}, **told)
    expect(sample.locator("h3")).to_have_text("Sample 4 11,025 Hz")
    sample.locator("h3").click()  # A browser plays nothing before its user has acted.
    first, second = sample.locator("audio").all()
    for player in (first, second):
        assert player.evaluate("x => (x.loop = true, x.play().then(() => x.duration))") == 2
    expect(first).to_have_js_property("paused", True)
    expect(second).to_have_js_property("paused", False)


def test_each_head_has_a_line_and_its_own_samples(changes):
    kinds, grades = (np.eye(n)[np.arange(16) % n] * (1 - 0.01 * n) + 0.01 for n in (2, 4))
    sample = changes({"kind": kinds, "grade": grades}, {"kind": kinds, "grade": grades[::-1]})
    heads = sample.page.locator("#heads li")
    expect(heads).to_contain_text(["grade is broken as classification", "kind is good as"])
    expect(sample.page.locator("#criterion")).to_contain_text("good takes 97% or more")
    expect(sample.page.locator(".head > h3")).to_have_text("In grade classification")
    expect(sample).to_have_count(6)


def test_a_size_is_exact_only_for_a_saved_file(opened, files, tmp_path):
    onnxq.convert("origin.onnx", precision="fp16", html="before.html").save("half.onnx")
    onnxq.compare("origin.onnx", "half.onnx", html="after.html")
    size = f"{(tmp_path / 'half.onnx').stat().st_size / 1000:.1f} kB"
    before, after = (
        opened(tmp_path / name).locator("dl div", has_text="size")
        for name in ("before.html", "after.html")
    )
    expect(before).to_contain_text(re.compile(r"Estimated size.*about [\d.]+ kB"))
    expect(after.locator("dd")).to_have_text(size)

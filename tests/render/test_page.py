"""The pages, as Chromium shows them."""

import json
import re

import pytest
from playwright.sync_api import sync_playwright
from support.commands import printed, reported, topology

import gridbeat
from gridbeat.demo import MOTION_DT, MOTION_MODEL, MOTION_SAMPLES, SHAPES_MODEL

HOSTILE = "</script><img src=x onerror=document.title='taken'>"
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
LAYERS = 60
SETTLED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
FAULTS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)], box = (each) => each.getBoundingClientRect();
  const faults = document.documentElement.scrollWidth > innerWidth ? ["the page is too wide"] : [];
  for (const chart of all("svg[id]")) {
    if (box(chart).width < 150 || box(chart).height < 40) faults.push(`${chart.id} is blank`);
    const texts = [...chart.querySelectorAll("text")].filter((text) => box(text).width);
    texts.forEach((text, index) => {
      const a = box(text), frame = box(chart.closest("section"));
      if (Math.max(a.height, a.width) < 10 || a.height < 10) faults.push(`${text.textContent} is too small`);
      if (a.left < frame.left || a.right > frame.right) faults.push(`${text.textContent} is cut`);
      const covers = (b) => a.left < b.right && b.left < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
      if (texts.slice(0, index).map(box).some(covers)) faults.push(`${text.textContent} is covered`);
    });
  }
  for (const frame of all(".scroll").filter((each) => each.checkVisibility() && each.scrollWidth > each.clientWidth)) {
    if (innerWidth >= 1280 || frame.previousElementSibling.hidden) faults.push(`${frame.ariaLabel} is cut`);
  }
  return faults;
}"""
CONTRAST = """(marks) => marks.map((mark) => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const light = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const [red, green, blue] = pen.getImageData(0, 0, 1, 1).data;
    return 0.21 * red + 0.72 * green + 0.07 * blue;
  };
  const style = getComputedStyle(mark), panel = getComputedStyle(mark.closest("section")).backgroundColor;
  return Math.abs(light(mark.tagName === "I" ? style.backgroundColor : style.fill) - light(panel));
})"""


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_context(has_touch=True).new_page()


@pytest.fixture
def browse(tab, made):
    """Opens a page, which must fetch nothing and log no error."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }

    def visit(name, width=1280, scheme="light"):
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 900})
        tab.emulate_media(color_scheme=scheme, media="screen")
        tab.goto((made / f"{name}.html").as_uri())
        assert tab.title().endswith(" - gridbeat")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with each page, and its figures as JSON."""
    folder = tmp_path_factory.mktemp("pages")

    def make(name, *arguments):
        printed(*arguments, "--html", folder / f"{name}.html", "--json", folder / f"{name}.json")

    alike = [f"a/long/name/{'of/a/layer/' * 5}{index},64,64,{64 + index % 2}" for index in range(LAYERS - 1)]
    net = topology(folder, *alike, f"{HOSTILE},5,3,64", name="<i>net.csv")
    make("npu", "estimate", net, "--allocation", "even", "--baseline", "os")
    make("shapes", "estimate", SHAPES_MODEL)
    make("tiny", "estimate", SHAPES_MODEL, "--chip", "tiny")
    make("compare", "compare", folder / "shapes.json", folder / "tiny.json")
    make("spiking", "run", MOTION_MODEL, "--input", MOTION_SAMPLES, "--dt", MOTION_DT, "--limit", 2, "--chip", "tiny")
    vary = ["--vary", "memory.buffer_kib=4096,4097", "--vary", "clock_mhz=200,1000", "--out", folder / "out.csv"]
    chip = ["--chip", "server", "--set", "npu.cols=8", "--jobs", 1]
    make("sweep", "sweep", topology(folder, "a,64,64,64", name="<b>.csv"), *vary, *chip)
    vary = ["--vary", "npu.rows=1,32,64", "--vary", "npu.cols=1,32", "--out", folder / "search.csv", "--jobs", 1]
    make("search", "search", folder / "<b>.csv", *vary, "--require", "time_us<4", "--minimise", "area_mm2")
    return folder


def figures(made, name):
    return json.loads((made / f"{name}.json").read_text())


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
@pytest.mark.parametrize("name", ["npu", "shapes", "spiking", "sweep", "search", "compare"])
def test_nothing_is_blank_cut_or_too_small(browse, name, width, scheme):
    page = browse(name, width, scheme)
    page.evaluate(SETTLED)
    assert page.evaluate(FAULTS) == []


def test_the_npu_page_draws_the_pes_of_the_layer_that_is_clicked_and_scrolls_to_its_row(browse, made):
    page, layer = browse("npu"), figures(made, "npu")["layers"][-1]
    page.locator("#lost rect").last.dispatch_event("click")
    assert (page.inner_text("#layers .chosen .name"), page.inner_text("h1")) == (HOSTILE, "<i>net.csv")
    pes = page.eval_on_selector_all("#pes .filled", "(all) => all.map((each) => Number(each.dataset.pes))")
    assert pes == [rows * layer["columns_used"] for rows in layer["rows"]] == [6, 3, 3, 3]
    assert {"DRAM", "processor 0", "processor 3"} <= set(page.locator("#timeline text").all_text_contents())
    row, frame = (page.locator(each).bounding_box() for each in ("#layers .chosen", ".scroll"))
    assert frame["y"] <= row["y"] <= frame["y"] + frame["height"] - row["height"] + 1
    assert page.locator("img").count() == 0


def test_the_chosen_layers_dot_is_on_top_of_those_that_share_its_place(browse):
    page = browse("npu")
    page.locator("#roofline").scroll_into_view_if_needed()
    hidden = page.evaluate("""() => layers.filter((_, index) => {
      show(index);
      const dot = document.querySelector("#roofline .chosen"), { x, y, width, height } = dot.getBoundingClientRect();
      return document.elementFromPoint(x + width / 2, y + height / 2) !== dot;
    }).length""")
    assert (hidden, page.locator("#roofline .dot").count()) == (0, LAYERS)


def test_a_layer_with_no_dot_or_no_cycles_has_a_reason(browse, made):
    page, report = browse("shapes"), figures(made, "shapes")
    page.select_option("#layer", "elu")
    assert "no multiply-adds" in page.inner_text("#no-dot") and "in the stores of" in page.inner_text("#why")
    assert f"No dot for {len(report['layers']) - page.locator('#roofline .dot').count()} layers" in page.content()
    assert f"{report['limit_cycles']:,}" in page.inner_text(".cards")


def test_after_back_the_picker_and_the_views_show_the_chosen_layer(browse, made):
    page = browse("shapes")
    page.select_option("#layer", "pointwise2")
    page.goto((made / "sweep.html").as_uri())
    page.go_back()
    assert page.input_value("#layer") == page.inner_text("#layers .chosen .name") == "pointwise2"


def test_a_table_sorts_by_number_and_prints_every_row(browse, made):
    page = browse("shapes")
    page.get_by_role("button", name="cycles").press("Enter")
    layers = sorted(figures(made, "shapes")["layers"], key=lambda layer: -layer["cycles"])
    assert page.locator("#layers td.name").all_inner_texts() == [layer["name"] for layer in layers]
    page = browse("npu", 700)
    page.emulate_media(media="print")
    assert page.eval_on_selector(
        ".scroll", "(it) => [it.scrollHeight - it.clientHeight, it.scrollWidth - it.clientWidth]"
    ) == [0, 0]


def test_traffic_is_read_by_keyboard_and_touch_and_is_for_one_inference(browse, made):
    page, spiking = browse("spiking", 390), figures(made, "spiking")["spiking"]
    counts = [count / 2 for row in spiking["traffic"] for count in row if count]
    chart = page.locator("figure", has=page.locator("#traffic"))

    def read():
        return float(
            re.search(r"([\d,.]+) packets an inference", chart.locator("output").inner_text())[1].replace(",", "")
        )

    chart.press("ArrowRight")
    assert read() == pytest.approx(counts[0], rel=0.01)
    page.locator("#traffic rect").last.tap()
    assert read() == pytest.approx(counts[-1], rel=0.01)
    assert page.locator("[aria-label=Traffic] tbody tr").count() == len(counts)
    assert "the mean of 2 samples" in page.inner_text(".scope")
    assert (
        page.locator("#loads .useful").count() == spiking["cores_used"] and page.locator("#raster .spikes").count() > 1
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_more_packets_and_the_front_stand_out_more(browse, made, scheme):
    page = browse("spiking", scheme=scheme)
    shades = page.eval_on_selector_all("#scale i", CONTRAST)
    assert shades == sorted(set(shades)) and len(shades) == 5
    most = max(map(max, figures(made, "spiking")["spiking"]["traffic"])) / 2
    assert float(page.locator("#scale .key").last.inner_text().replace(",", "")) == pytest.approx(most, rel=0.01)
    page = browse("sweep", scheme=scheme)
    front, beaten = (page.eval_on_selector_all(f"svg .{kind}", CONTRAST) for kind in ("front", "dominated"))
    assert min(front) > max(beaten)


def test_the_sweep_page_has_its_settings_and_every_chip(browse, made):
    page, rows = browse("sweep", 390), figures(made, "sweep")["rows"]
    best = sum(row["pareto"] for row in rows)
    assert [page.locator(f"#pareto-1-1 .{kind}").count() for kind in ("front", "dominated")] == [best, 4 - best]
    assert "--chip server --set npu.cols=8" in page.inner_text("header") and page.locator("b").count() == 0
    page.locator("summary").press("Enter")
    headings = page.locator("details th").all_inner_texts()
    assert "time us" in headings and "accuracy" not in headings
    areas = page.locator(f"details td:nth-child({headings.index('area mm2 (estimate)') + 1})").all_inner_texts()
    assert (len(areas), len(set(areas))) == (4 - best, 2)
    page.locator("figure").first.press("Home")
    assert "memory.buffer_kib=409" in page.locator("output").first.inner_text()


def test_the_search_page_names_its_objective_and_rings_the_winner(browse, made):
    page, rows = browse("search"), figures(made, "search")["rows"]
    winner = min((row for row in rows if row["time_us"] < 4), key=lambda row: row["area_mm2"])
    assert "--minimise area_mm2 --budget 300 --seed 0" in page.inner_text("header")
    ring = page.locator("#pareto-1-2 .winner")
    place = "".join(f'[{axis}="{ring.get_attribute(axis)}"]' for axis in ("cx", "cy"))
    tip = page.locator(f"#pareto-1-2 .front{place}").text_content()
    assert tip.startswith(f"npu.rows={winner['npu.rows']}, npu.cols={winner['npu.cols']}:")


def test_the_pes_are_drawn_again_after_the_page_has_had_no_room(browse):
    page = browse("shapes")
    for width in 1, 800:
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate(SETTLED)
    assert 100 < page.locator("#pes .unused").first.bounding_box()["width"] < 200


def test_a_report_shows_itself_in_a_notebooks_frame(browse, made):
    net = made / "<i>net.csv"
    (made / "cell.html").write_text(f"<title> a - gridbeat</title>{gridbeat.estimate(net)._repr_html_()}")
    frame = browse("cell").frame_locator("iframe")
    assert frame.locator("#layers .chosen").inner_text() and frame.locator("h1").inner_text() == net.name
    assert f"{reported('estimate', net)['cycles']:,}" in frame.locator(".cards").inner_text()

"""report.html in a real Chromium. Every visit also asserts that the page makes no request."""

from contextlib import contextmanager

import pytest

from edgetpu_pipeline.edgetpu.target.cost import estimate_cost
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.quantization import Attempt, MethodChoice, QuantizationSummary
from edgetpu_pipeline.records.rewrites import AppliedRewrite
from edgetpu_pipeline.report.html import render_report
from tests.edgetpu.graphs import chain
from tests.helpers import reports
from tests.helpers.browser import chromium, scrolls_sideways, visiting
from tests.helpers.reports import changed, report

HOSTILE = "</script><script>alert(1)</script>\"'><img src=x onerror=alert(2)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def opened(browser, tmp_path):
    @contextmanager
    def open_report(shown, **settings):
        file = tmp_path / "report.html"
        file.write_text(render_report(shown), encoding="utf-8")
        with visiting(browser, file, **settings) as page:
            yield page

    return open_report


def failed_build():
    gate = reports.gate("cpu_operators", "failed", "5 operators are on the CPU.", "Mend `block7/conv`.")
    return report(passed=False, gates=(gate,), mapping=reports.mapping(refused=7))


def with_samples(**kind):
    return report(accuracy=reports.accuracy(worst_samples=(reports.worst_sample(**kind),)))


def test_a_request_would_be_noticed(browser, tmp_path):
    file = tmp_path / "page.html"
    file.write_text(render_report(report()) + '<img src="beside.png">', encoding="utf-8")
    with pytest.raises(AssertionError, match=r"beside\.png"), visiting(browser, file):
        pass


@pytest.mark.parametrize("width", [360, 1200])
def test_the_verdict_and_the_next_step_are_on_the_first_screen(opened, width):
    with opened(failed_build(), width=width) as page:
        assert page.inner_text("h1") == "Failed the CPU operators gate."
        step = page.locator(".next li")
        assert step.locator("code").inner_text() == "block7/conv"
        assert step.bounding_box()["y"] < 500


def test_sections_come_in_order_and_every_link_leads_to_one(opened):
    with opened(with_samples()) as page:
        sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
        links = page.eval_on_selector_all("nav a, a.tile", "all => all.map(link => link.hash.slice(1))")
    assert sections == ["verdict", "accuracy", "graph", "layers", "samples", "changes", "latency", "files"]
    assert set(links) == set(sections[1:])


def test_a_gate_without_a_figure_is_not_shown_as_passed(opened):
    with opened(report()) as page:
        row = page.locator("#gates li", has_text="Latency")
        assert row.locator(".mark").get_attribute("aria-label") == "not checked"


def test_names_stay_text_wherever_they_are_shown(opened):
    samples = (reports.worst_sample(HOSTILE, HOSTILE, boxes=True), reports.worst_sample(HOSTILE, HOSTILE))
    hostile = report(
        name=HOSTILE,
        passed=False,
        gates=(reports.gate(HOSTILE, "failed", HOSTILE, f"`{HOSTILE}`"),),
        notices=(Notice(code="any", message=HOSTILE, remedy=HOSTILE),),
        files=(reports.model_file(name=HOSTILE), reports.model_file(role="tail", name=HOSTILE)),
        interface=reports.interface(outputs=(HOSTILE,), class_names=(HOSTILE,)),
        accuracy=reports.accuracy(worst_samples=samples),
        mapping=reports.mapping(refused=3, layer=HOSTILE),
        rewrites=(AppliedRewrite(name="fold", reason=HOSTILE, layers=(HOSTILE,) * 3),),
        quantization=QuantizationSummary(
            attempts=(Attempt(rung="ours", problems=(HOSTILE,)),),
            choices=(MethodChoice(method="ranges", kept=True, reason=HOSTILE),),
            layers=reports.layers(layer=HOSTILE),
        ),
        device=reports.device_run(device=HOSTILE),
        recipe={"model": HOSTILE},
    )
    with opened(hostile) as page:
        assert page.locator("script").count() == 2
        assert page.locator("[onerror]").count() == 0
        for place in (".subject b", ".next code", ".box span", "aside .name", "#layers td", ".detection", ".told dd"):
            assert page.locator(place).first.text_content().strip().startswith(HOSTILE), place


def test_the_graph_opens_at_the_cut_and_gives_its_reason(opened):
    with opened(report(mapping=reports.mapping(200, refused=150))) as page:
        assert "GATHER is not supported." in page.inner_text("#cuts")
        assert page.inner_text("aside [data-fact=layer]") == "block150/conv"
        assert is_inside(page.locator(".box.cut"), page.locator(".pane"))
        places = ("edgetpu", "refused", "stranded")
        assert [page.locator(f".box.{place}").count() for place in places] == [150, 1, 49]
        assert len({style(page, f".map circle.{place}", "fill") for place in places}) == 3


def test_any_of_a_thousand_operators_can_be_reached_and_read(opened):
    large = report(mapping=reports.mapping(1000, refused=700), quantization=reports.quantization(reports.layers(1000)))
    with opened(large) as page:
        assert page.locator(".map").bounding_box()["height"] < 400
        page.click('.map [data-show="333"]')
        assert page.inner_text("aside [data-fact=layer]") == "block333/conv"
        page.fill("input", "BLOCK987")
        page.press(".pane", "ArrowDown")
        assert page.inner_text(".box.selected span") == "block988/conv"
        assert is_inside(page.locator(".box.selected"), page.locator(".pane"))
        page.click(".legend .refused")
        assert page.inner_text("aside h3") == "GATHER"
    assert len(render_report(large)) < 1_000_000


def test_the_graph_shows_without_scripts(opened):
    with opened(report(), java_script_enabled=False) as page:
        assert page.locator(".box").first.is_visible()
        assert page.locator(".map circle").count() == 12


def test_a_split_tail_is_drawn_but_not_counted(opened):
    files = (reports.model_file(), reports.model_file(role="tail", name="birds_tail.tflite"))
    with opened(report(files=files)) as page:
        assert page.inner_text(".box.expected span") == "birds_tail.tflite"
        assert page.locator(".graph .legend button").all_inner_texts() == ["On the Edge TPU 12"]


def test_the_compilers_count_overrides_the_prediction_and_the_disagreement_shows(opened):
    with opened(report(compilation=reports.compiled(cpu_operators=3))) as page:
        tile = page.locator('.tile[href="#graph"]')
        assert (tile.locator("b").inner_text(), tile.locator(".source").inner_text()) == ("3", "compiler")
        assert "3 operators on the CPU, where 0 were predicted" in page.inner_text("#cuts")


def test_the_layer_that_loses_most_comes_first(opened):
    with opened(report(quantization=reports.quantization(reports.layers(damaged_from=5)))) as page:
        assert page.locator("#layers td").first.inner_text() == "block5/conv"


def test_boxes_lie_where_the_model_put_them(opened):
    with opened(with_samples(boxes=True)) as page:
        picture, box = (page.locator(part).first.bounding_box() for part in (".picture", ".detection"))
        shares = [(box["x"] - picture["x"]) / picture["width"], (box["y"] - picture["y"]) / picture["height"]]
        shares += [box[side] / picture[side] for side in ("width", "height")]
        assert shares == pytest.approx([0.25, 0.1, 0.5, 0.4], abs=0.01)
        assert page.locator("figcaption b").all_inner_texts() == ["Truth", "Float", "Int8"]


def test_a_box_that_one_model_lost_stands_out(opened):
    sample = reports.worst_sample(boxes=True)
    (found,) = sample.built.boxes
    reference = changed(sample.reference, boxes=(changed(found, left=0.27), changed(found, label="wren")))
    with opened(report(accuracy=reports.accuracy(worst_samples=(changed(sample, reference=reference),)))) as page:
        assert page.locator(".unmatched").all_inner_texts() == ["wren 0.90"]


def test_masks_cover_their_pictures(opened):
    with opened(with_samples(mask=True)) as page:
        assert page.locator(".mask").first.bounding_box() == page.locator(".picture img").first.bounding_box()
        assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)") == [80] * 6


def test_latency_is_a_predicted_range_until_it_is_measured(opened):
    with opened(report()) as page:
        assert "1.5\N{EN DASH}6.0 ms predicted" in page.inner_text("#estimates")
    with opened(report(compilation=reports.compiled(), device=reports.device_run(p50=12.3))) as page:
        assert "12.3 ms edgetpu" in page.inner_text("#measured")
        assert page.locator("#estimates").count() == 0


def test_the_page_says_where_the_time_goes_and_sets_the_estimate_beside_a_measurement(opened):
    graph = chain("CONV_2D", size=256)
    mapping = predict(graph, Target())
    cost = estimate_cost(graph, mapping)
    run = reports.device_run(p50=2 * cost.latency[1].inference.value, device="A laptop, Edge TPU on USB 2")
    with opened(report(cost=cost, mapping=mapping, compilation=reports.compiled(), device=run)) as page:
        assert "Sending the outputs back" in page.locator("#time-parts tr").nth(1).inner_text()
        assert "192x192 in place of 256x256" in page.inner_text("#savings")
        assert "4,096" in page.inner_text("#slowest-layers")
        assert "on a desktop with USB 2. The measured median is 2.00 times that." in page.inner_text("#latency")


def test_each_figure_carries_its_own_provenance(opened):
    with opened(report(compilation=reports.compiled(), device=reports.device_run(top1=88.8))) as page:
        figures = page.locator(".figure").all_inner_texts()
        assert {"91.0 % cpu", "88.8 % edgetpu", "2.00 MiB compiler", "1.91 MiB predicted"} <= set(figures)
        assert page.locator(".tile .source").count() == page.locator(".tile").count()


def test_a_build_with_nothing_measured_still_has_a_page(opened):
    bare = report(
        accuracy=None,
        quantization=QuantizationSummary(),
        rewrites=(),
        mapping=reports.mapping(0),
        cost=changed(reports.cost(), latency=()),
    )
    with opened(bare) as page:
        assert "Not measured" in page.inner_text("#accuracy")


def test_long_names_do_not_widen_a_phones_page(opened):
    name = "model/" + "expanded_conv_project_BN" * 12
    long = report(
        name=name,
        mapping=reports.mapping(refused=3, layer=name),
        quantization=reports.quantization(reports.layers(layer=name)),
        accuracy=reports.accuracy(worst_samples=(reports.worst_sample(name, name, boxes=True),)),
    )
    with opened(long, width=360) as page:
        assert not scrolls_sideways(page)


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_text_is_legible_in_light_and_dark(opened, scheme, is_dark):
    with opened(report(), color_scheme=scheme) as page:
        background = luminance(style(page, "body", "backgroundColor"))
        assert (background < 0.5) == is_dark
        for text in ("h1", ".about", ".next h2", ".source"):
            darker, lighter = sorted([background, luminance(style(page, text, "color"))])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, text  # WCAG's level AA.


def style(page, selector, name):
    return page.eval_on_selector(selector, "(element, name) => getComputedStyle(element)[name]", name)


def luminance(colour):
    channels = (int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(","))
    linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def is_inside(inner, outer):
    inner, outer = inner.bounding_box(), outer.bounding_box()
    return outer["y"] <= inner["y"] <= outer["y"] + outer["height"] - inner["height"]

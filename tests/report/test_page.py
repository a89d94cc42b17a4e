"""The report, as a browser shows it."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from mxrepro.report.findings_file import read_findings
from mxrepro.report.page import write_page
from tests.helpers import ROOT, noise, run_folder, sets, voc_xml, write

STORED = ROOT / "tests/cli/format1"
# Each method's maps, and a word of its text.
METHODS = {
    "m-0001": (49, "position-sensitive"),
    "yolov3": (3, "Objectness"),
    "pixellink": (9, "eight neighbours"),
    "pointgnn": (0, "graph from above"),
    "saliency": (5, "five stages"),
}


@pytest.fixture(scope="module")
def browse():
    """Open a page, and see that it loads nothing and that each of its images shows."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def browse(path):
            page, events = browser.new_page(), []
            for kind in ("request", "console", "dialog"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(path.as_uri())
            assert events == [path.as_uri()]
            assert page.evaluate("[...document.images].every(i => i.naturalWidth && i.height > 9)")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            return page

        yield browse


@pytest.mark.parametrize("model", METHODS)
def test_test_writes_each_models_page(model, browse, run, shapes, generated, tmp_path):
    data = shapes if model == "m-0001" else generated / model
    flags = sets(dataset__dataset_path=data, output_path=tmp_path)
    scores = json.loads(run("test", "--model", STORED / f"{model}.params", "--json", *flags).out)
    page, (count, words) = browse(*tmp_path.glob("*/*/report.html")), METHODS[model]
    shown = page.locator("#scores td.number").all_inner_texts()
    assert sorted(shown) == sorted(f"{value:.4f}" for value in scores.values() if value is not None)
    assert page.locator("#curves .chart").count() and "Published" not in page.inner_text("body")
    assert [page.locator(f"#{end} img").count() for end in ("best", "worst")] == [2, 1]
    assert page.locator("#worst polygon.truth").count()
    assert page.locator("#method .maps img").count() == count and words in page.inner_text(
        "#method"
    )
    assert page.locator("#errors table").count() == 2 * (model not in ("pixellink", "saliency"))
    assert "1.9.1" in page.inner_text("#settings") and "TRAIN.lr" in page.text_content("details")


def test_runs_stand_side_by_side(trained, browse, run, tmp_path):
    """The second is tested for the page. The third has lost its data."""
    first = shutil.copytree(run_folder(trained), tmp_path / "tiny/2007_train").parent
    assert run("test", "--model", first, *sets(output_path=tmp_path)).status == 0
    runs = first, first / "2007_train/m-0001.params", STORED / "yolov3.params"
    result = run("report", *runs, "--out", tmp_path / "both.html")
    assert result.out.count("Testing") == 1 and "stays without scores" in result.err
    page = browse(tmp_path / "both.html")
    assert page.locator("h1").count() == 3 and page.locator("header .warning").count() == 1
    for title in ("Learning rate", "RCNNLogLoss"):
        assert page.locator(".chart", has_text=title).locator("polyline").count() == 2
    left, right, _ = (box.bounding_box() for box in page.locator("#errors .columns > div").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert "Where the runs differ" in page.inner_text("#settings")


def test_names_stay_text(browse, run, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "猫 $x^2$ {{7*7}}", 'كلب & "co"']
    stems = ["<b>ファイル", "a'\"><script>alert(1)<", "&lt;"]
    escaped = [name.replace("&", "&amp;").replace("<", "&lt;") for name in names]
    for stem in stems:
        write(tmp_path / f"data/{stem}.png", noise())
        write(tmp_path / f"data/{stem}.xml", voc_xml(*((name, (5, 5, 30, 30)) for name in escaped)))
    listed = write(tmp_path / "data/all.txt", "\n".join(stems))
    flags = sets(
        name="<i>ラン",
        output_path=tmp_path,
        dataset__dataset_path=listed.parent,
        dataset__classes=json.dumps(names, ensure_ascii=False),
        dataset__image_set=listed,
        dataset__test_image_set=listed,
        TRAIN__end_epoch=1,
        TEST__allow_trained_images=True,
    )
    assert run("train-test", "--cfg", "rfcn/demo", *flags).status == 0
    page = browse(tmp_path / "<i>ラン/all/report.html")
    for section in ("scores", "curves", "errors", "worst"):
        assert all(name in page.inner_text(f"#{section}") for name in names)
    assert all(f"{stem}: " in page.inner_text("body") for stem in stems)
    assert page.title() == "<i>ラン" and not page.locator("script, b, i").count()


def test_published_scores_stand_beside_their_own_run(browse, tmp_path):
    ours = read_findings(STORED / "test/findings.json")
    name = next(key for key in ours["scores"] if "/" in key)
    paper = {"source": "The paper", "scores": {name: 0.4321}}
    write_page(tmp_path / "a.html", [ours | {"published": paper}, ours | {"samples": 9}])
    page = browse(tmp_path / "a.html")
    own = f"{ours['scores'][name]:.4f}"
    cells = page.locator("#scores tr", has_text="0.4321").locator("td").all_inner_texts()
    assert cells == [name.partition("/")[2], own, "0.4321", own]
    assert "The paper" in page.inner_text("#scores") and "do not compare" in page.inner_text(
        "#scores"
    )


def test_findings_of_format_1_keep_opening(run, tmp_path):
    for _ in range(2):  # A report may replace a report.
        assert run("report", STORED / "test", "--out", tmp_path / "a.html").status == 0
    assert "Confusion matrix" in (tmp_path / "a.html").read_text()


def test_bad_input(run, tmp_path):
    theirs = write(tmp_path / "index.html", "mine")
    run("report", STORED / "test", "--out", theirs).fails_with(theirs, "is no report")
    assert theirs.read_text() == "mine"
    out = "--out", tmp_path / "a.html"
    run("report", tmp_path / "gone", *out).fails_with("gone")
    run("report", *[STORED / "test"] * 13, *out).fails_with("up to 12")
    text = (STORED / "test/findings.json").read_text().replace('"samples"', '"sample"')
    run("report", write(tmp_path / "t/findings.json", text).parent, *out).fails_with("damaged")


def test_only_the_runs_own_test_is_reused(trained, run, tmp_path):
    folder = shutil.copytree(run_folder(trained), tmp_path / "tiny/2007_train").parent
    test, report = ("test", *sets(output_path=tmp_path)), ("report", "--out", tmp_path / "a.html")
    run(*test, "--model", folder, "--thresh=0.9")
    assert "Testing" in run(*report, folder).out
    run(*test, "--model", folder)
    own = (folder / "2007_test/findings.json").read_bytes()
    # An export may lie within its run, and is tested apart from it.
    run("export", "--model", folder, "--format=mxnet", "--out", folder / "plain")
    run(*test, "--model", folder / "plain")
    assert (folder / "2007_test/findings.json").read_bytes() == own
    assert run(*report, folder, folder / "plain").out.count("Using the test") == 2
    run("export", "--model", folder, "--format=onnx", "--out", folder).fails_with("checkpoints")
    write(folder / "2007_test/findings.json", "[]")
    assert "Testing" in run(*report, folder).out

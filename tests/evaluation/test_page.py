"""The page in headless Chromium, and the terminal's table, with text that is out to break them."""

import json
import os
import shutil

import pytest
import tokenizers
from playwright.sync_api import sync_playwright

import bpe_spark
from bpe_spark import Tokenizer
from bpe_spark.cli.summaries import summary_lines
from bpe_spark.errors import printable
from tests.support import write_jsonl
from tests.tokenizer.support import small_model

HOSTILE = [
    "</script><script>document.title='owned'</script>",
    "\"'><img src=x onerror=\"document.title='owned'\">",
    "</svg></style><u>",
    "--><u>]]>",
    r"$\frac{$ {{ 7*7 }}",
    "\x00\x1b[2J\x9b\u202eabc",
    "河水 नदी نهر 😀",
    "W" * 200,
]
LAPTOP, PHONE = 1280, 360


@pytest.fixture(scope="module")
def browser():
    names = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "Chromium is missing. Run scripts/ensure_chromium.sh."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program,
            chromium_sandbox=os.geteuid() != 0,  # it does not start as root
            args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"],
        )


def whole_texts(texts, unknown="<unk>"):
    vocab = {text: id_ for id_, text in enumerate([unknown, *texts])}
    library = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab, unknown))
    return Tokenizer.deserialize(library.to_str().encode())


@pytest.fixture(scope="module")
def hostile(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    records = [{"text": text * times, "<u>": text} for text in HOSTILE for times in (1, 2)]
    (folder / "<u>.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    small = Tokenizer.from_model(small_model())
    bpe_spark.evaluate(
        spark,
        folder / "<u>.jsonl",
        [small, whole_texts(HOSTILE), small, small, small],
        folder / "out",
        names=[HOSTILE[index] for index in (0, 2, 4, 5, 7)],
        group_field="<u>",
        baseline=HOSTILE[5],
        samples=HOSTILE,
        parity_texts=[
            folder / "<u>.jsonl",
            write_jsonl(folder / "<img>\x1b.jsonl", [text * 2 for text in HOSTILE * 2]),
        ],
    )
    return folder / "out"


def open_page(browser, folder, width):
    """Open the page, and check that it fits, holds nothing foreign and has fetched nothing."""
    url, requests, complaints = (folder / "report.html").as_uri(), [], []
    # Without its content policy, so that the escaping alone is tested.
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, bypass_csp=True)
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(url)
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert (requests, complaints) == ([url], [])
    assert page.title() == "Tokenizer evaluation"
    assert page.locator("script, img, u, a, link, iframe, [onerror]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    spilling = "cards => cards.filter(c => c.scrollWidth > c.clientWidth).map(c => c.innerText)"
    assert page.locator(".card").evaluate_all(spilling) == []
    return page


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_hostile_text_shows_as_text(browser, hostile, width):
    page = open_page(browser, hostile, width)
    shown = list(map(printable, HOSTILE))
    assert page.text_content("body").replace("\n", "").isprintable()
    for column in (1, 2):
        samples = page.locator(f".sample .grid > :nth-child({column}) .pieces")
        assert samples.all_text_contents()[: len(shown)] == shown
    assert {*shown} <= {*page.locator(".figures th").all_text_contents()}
    assert {*shown[2:5], shown[6]} <= {*page.locator("svg text").all_text_contents()}
    assert r"\x" in "".join(page.locator(".chips").all_text_contents())
    assert "<unk>" in "".join(page.locator(".trip mark").all_text_contents())

    charts = [chart.bounding_box() for chart in page.locator("figure svg").all()]
    assert len(charts) == 14 and all(chart["width"] >= 300 for chart in charts)
    assert charts[0]["y"] < page.locator("table.cuts").first.bounding_box()["y"]
    cut_off = """texts => texts.filter(text => {
        const box = text.getBoundingClientRect()
        const chart = text.closest('svg').getBoundingClientRect()
        return box.left < chart.left - 1 || box.right > chart.right + 1
    }).map(text => text.textContent)"""
    assert page.locator("svg text").evaluate_all(cut_off) == []


def test_hostile_text_stays_text_in_the_terminal(hostile):
    lines = summary_lines(json.loads((hostile / "report.json").read_text()))
    assert all(line.isprintable() and len(line) <= 180 for line in lines)
    lines = lines[lines.index("") + 1 :]
    assert len({len(line) for line in lines[:6]}) == 1
    assert lines[4].startswith(printable(HOSTILE[5]))


def test_a_corpus_with_no_word_and_no_token(spark, browser, tmp_path):
    library = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    tokenizer = Tokenizer.deserialize(library.to_str().encode())
    bpe_spark.evaluate(spark, write_jsonl(tmp_path / "a.jsonl", [" "]), tokenizer, tmp_path / "out")
    report = json.loads((tmp_path / "out/report.json").read_text())
    total = report["tokenizers"][0]["total"]
    assert (total["documents_without_tokens"], total["bytes_per_token"]) == (1, None)
    assert "n/a" in summary_lines(report)[1]
    assert "n/a" in open_page(browser, tmp_path / "out", PHONE).text_content(".summary")

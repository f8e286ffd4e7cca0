"""The page for trying a model, in a real browser."""

import re

import numpy as np
import pytest
from selenium.webdriver.support.wait import WebDriverWait
from starlette.responses import HTMLResponse

from tasks import question_answering, tagging
from tests.apps.serve import made_up
from tests.tasks import fakes

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>"
SEVERAL = {"head_settings": {"multi_label": True}}


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get_log("browser")  # Empties it.
        browser.get(url)
        self.wait()

    def script(self, code, *arguments):
        return self.browser.execute_script(code, *arguments)

    def each(self, selector, expression="each.textContent"):
        found = "Array.from(document.querySelectorAll(arguments[0]))"
        return self.script(f"return {found}.map(each => {expression})", selector)

    def wait(self):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: self.each("#run") == ["Run"])

    def click(self, *texts):
        for name, text in zip(("first", "second"), texts, strict=False):
            self.script(f"document.getElementById('{name}').value = arguments[0]", text)
        self.browser.find_element("id", "run").click()

    def run(self, *texts):
        self.click(*texts)
        self.wait()

    def enter_key(self, key):
        field = self.browser.find_element("id", "key")
        field.clear()
        field.send_keys(f"{key}\n")
        self.wait()

    @property
    def error(self):
        return self.each("#error")[0]

    @property
    def bars(self):
        """Each row's name, its meter's value if it has one, and its number."""
        cells = "Array.from(each.children).map(cell => cell.value ?? cell.textContent)"
        return list(map(tuple, self.each(".bar", cells)))


@pytest.fixture
def page_of(browser, serve):
    return lambda model, **flags: Page(browser, serve(model, **flags))


def labeller():
    return made_up.classifier(labels=("no", HOSTILE))


def pairs():
    return made_up.classifier(task="MRPC")


def several_labels():
    return made_up.classifier(lambda p, _: [3 * ("good" in p) - 1] * 2, **SEVERAL)


def numbers():
    return made_up.classifier(lambda *_: [123456.7], labels=None, task="prices")


def pair_scorer():
    return made_up.classifier(lambda *_: [0.5], labels=None, task="STS-B")


def several_values():
    return made_up.classifier(labels=("x", "y"), head_settings={"several_values": True})


def tagger():
    def rule(pieces, read):
        return [1, 5 * (pieces[read] == "anna"), 5 * (pieces[read] == "oslo")]

    return fakes.predictor(tagging.HEAD, rule, labels=("O", "B-<i>PER", "B-LOC"))


def abstaining_answerer():
    def rule(pieces, read):
        return [{"oslo": 9, "[CLS]": 5}.get(pieces[read], 0)] * 2

    settings = {"version_2_with_negative": True}
    return fakes.predictor(question_answering.HEAD, rule, input_settings=settings)


# The model, what is entered, the result's headings, and its first row's name.
KINDS = {
    "labels": (labeller, ["good"], [f"Label: {HOSTILE}"], HOSTILE),
    "pairs": (pairs, ["cat", "good"], ["Label: yes"], "yes"),
    "several labels": (several_labels, ["good"], ["Labels: no, yes"], "no"),
    "a number": (numbers, ["cat"], ["Value: 123,457"], None),
    "a pair's number": (pair_scorer, ["cat", "dog"], ["Value: 0.5"], None),
    "several numbers": (several_values, ["good"], ["Values"], "y"),
    "choices": (made_up.picker, ["a", "bad\n\ngood"], ["Best choice: good"], "bad"),
    "cross-encoder": (
        made_up.reranker,
        ["cat", f"dog\ngood {HOSTILE}"],
        ["Best first, by relevance"],
        f"good {HOSTILE}",
    ),
    "embedder": (
        made_up.bag_of_words,
        ["cat", f"{HOSTILE}\ncat\n"],
        ["Best first, by cosine similarity"],
        "cat",
    ),
    "tagger": (tagger, [f"Anna {HOSTILE}"], [], "Anna"),
    "answers": (made_up.answerer, ["where", "in Oslo"], ["Answer: Oslo"], "Oslo"),
    "masks": (made_up.filler, ["the [MASK]"], ["Guesses for the mask"], "cat"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_asks_for_its_texts_and_shows_its_result(page_of, kind):
    model, texts, headings, first_row = KINDS[kind]
    page = page_of(model())
    assert len(page.each("label:not([hidden]) textarea")) == len(texts)
    page.run(*texts)
    assert (page.error, page.each("h2")) == ("", headings)
    assert next((row[0] for row in page.bars), None) == first_row
    assert page.each("img") == page.browser.get_log("browser") == []
    for place, field in enumerate(["first", "second"][: len(texts)]):
        page.run(*texts[:place], " \n", *texts[place + 1 :])
        assert page.error.startswith("Enter ") and page.each("#result") == [""]
        assert page.each(":focus", "each.id") == [field]


@pytest.mark.parametrize(
    ("model", "texts", "words"),
    [
        (tagger, ["cat"], "The model found no entities."),
        (abstaining_answerer, ["where", "a cat"], "The model found no answer in this context."),
        (several_labels, ["cat"], "No label applies."),
    ],
)
def test_finding_nothing_is_said_in_words(page_of, model, texts, words):
    page = page_of(model())
    page.run(*texts)
    assert page.each("h2") == [words] and not page.each("mark")


def test_a_model_that_abstains_says_so_above_its_scores(page_of):
    page = page_of(made_up.classifier(input_settings={"min_confidence": 0.8}))
    page.run("dog")
    assert page.each("h2") == ["No label: the model is not sure enough of any."]
    assert [row[0] for row in page.bars] == ["no", "yes"]
    page.run("good")
    assert page.each("h2") == ["Label: yes"]


def test_a_label_of_low_rank_is_shown_if_it_applies(page_of):
    labels, thresholds = tuple(f"L{n}" for n in range(30)), (0.99,) * 29 + (0.01,)
    model = made_up.classifier(
        lambda *_: np.linspace(1, -1, 30), labels, thresholds=thresholds, **SEVERAL
    )
    page = page_of(model)
    page.run("cat")
    assert page.each("h2") == ["Labels: L29"]
    assert [row[0] for row in page.bars] == [*labels[:6], "L29"]


def test_a_score_that_rounding_lifts_above_one_keeps_its_bar(page_of, monkeypatch):
    monkeypatch.setattr("inference.predictor.similarities", lambda *_: np.array([[1.0000001]]))
    page = page_of(made_up.embedder())
    page.run("cat", "cat")
    assert page.bars == [("cat", 1, "1.000")]


def test_a_score_without_bounds_has_no_bar(page_of):
    page = page_of(made_up.embedder(similarity="euclidean"))
    page.run("cat", "dog")
    assert page.bars == [("dog", f"{-np.sqrt(32) / 3:.4}")]


def test_each_mask_has_its_heading(page_of):
    page = page_of(made_up.filler())
    page.run("[MASK] and [MASK]")
    assert page.each("h2") == ["Guesses for mask 1 of 2", "Guesses for mask 2 of 2"]
    assert page.each("h2 + .bar > :first-child") == ["cat", "cat"]


@pytest.mark.parametrize(
    ("model", "before", "word"), [(tagger, [], "Anna"), (made_up.answerer, ["?"], "Oslo")]
)
def test_entities_and_answers_are_marked_after_an_emoji_too(page_of, model, before, word):
    page = page_of(model())
    page.run(*before, text := f"😀😀 <b> {word} cat")
    assert (page.each(".text mark"), page.each(".text")) == ([word], [text])


def test_each_type_of_entity_keeps_a_colour_of_its_own(page_of):
    page, colour = page_of(tagger()), "getComputedStyle(each).backgroundColor"
    page.run("Anna in Oslo saw Anna")
    person, place, other_person = page.each(".text mark", colour)
    page.run("Oslo")
    assert person == other_person != place and page.each("mark", colour) == [place] * 2


@pytest.mark.parametrize("size", [(1000, 700), (360, 640)])
def test_an_answer_deep_in_a_context_is_in_view(page_of, browser, size):
    page = page_of(made_up.answerer())
    metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    try:
        page.run("where", "a cat\n" * 300 + "Oslo" + "\na dog" * 300)
        [box] = page.each("mark", "each.getBoundingClientRect().toJSON()")
        on_top = "return document.elementFromPoint(arguments[0], arguments[1])?.textContent"
        assert page.script(on_top, box["x"] + 9, box["y"] + 9) == "Oslo"
        assert page.script("return document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.parametrize(("model", "count"), [(made_up.answerer, 1), (abstaining_answerer, 0)])
def test_it_says_if_a_model_always_answers(page_of, model, count):
    page = page_of(model())
    page.run("where", "in Oslo")
    assert page.each("h2") == ["Answer: Oslo"] and len(page.each("#always-answers")) == count


def test_it_says_that_a_text_was_cut_or_cannot_be_read(page_of):
    page = page_of(made_up.classifier(max_seq_length=8))
    for text, notes in (("cat " * 9, ["truncated"]), ("สวัสดี", ["unreadable"]), ("cat", [])):
        page.run(text)
        assert page.each(".note", "each.id") == notes


def test_a_wrong_key_is_told_from_none(page_of):
    page = page_of(made_up.classifier(), key="secret€")
    assert page.error == "Enter the server's API key."
    page.enter_key("other")
    assert page.error == "That API key is wrong."
    page.enter_key("secret€")
    page.run("good")
    assert page.bars[0] == ("yes", pytest.approx(0.88, abs=0.01), "0.881")


@pytest.mark.parametrize(
    ("model", "texts", "words"),
    [
        (made_up.classifier, ["cat " * 99], "That is more text than the server takes"),
        (made_up.picker, ["a", "good"], "Enter at least two choices"),
        (made_up.filler, ["cat"], "The text 'cat' has no [MASK]"),
    ],
)
def test_a_refusal_is_said_in_words(page_of, model, texts, words):
    page = page_of(model(), max_body_bytes=200)
    page.run(*texts)
    assert page.error.startswith(words)


@pytest.mark.parametrize(
    ("status", "words"),
    [(502, "No answer came"), (200, "No answer came"), (413, "That is more text")],
)
def test_a_proxys_own_page_is_not_shown(page_of, monkeypatch, status, words):
    async def as_proxy(_, request, send):
        await HTMLResponse("<h1>nginx</h1>", status)(request.scope, request.receive, send)

    page = page_of(made_up.classifier())
    monkeypatch.setattr("apps.serve.middleware.AuthAndLimitsMiddleware._admit", as_proxy)
    page.run("cat")
    assert page.error.startswith(words)


def test_a_lost_connection_is_said_in_words(page_of, serve):
    page = page_of(made_up.classifier())
    serve.server.should_exit = True
    serve.thread.join()
    page.run("cat")
    assert page.error.startswith("The server cannot be reached.")


def test_it_shows_that_it_is_busy_and_a_late_answer_is_dropped(page_of, serve, slow_for_dogs):
    model, has_begun, may_go = slow_for_dogs
    page = page_of(model)
    try:
        page.click("dog")
        assert has_begun.wait(60) and page.each("#run") == ["Running…"]
        page.run("good")
    finally:
        may_go.set()
    WebDriverWait(page.browser, 60, 0.02).until(lambda _: not serve.server.server_state.tasks)
    page.browser.execute_async_script("fetch('health').then(arguments[0])")
    assert (page.each("h2"), page.error) == (["Label: yes"], "")


def luminance(colour):
    """As WCAG 2 defines it."""
    channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_an_error_has_the_contrast_that_wcag_asks(page_of, browser, scheme):
    page = page_of(made_up.classifier())
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
    [text] = map(luminance, page.each("#error", "getComputedStyle(each).color"))
    [ground] = map(luminance, page.each(":root", "getComputedStyle(each).backgroundColor"))
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    assert (ground < 0.5) == (scheme == "dark")
    assert (max(text, ground) + 0.05) / (min(text, ground) + 0.05) >= 4.5

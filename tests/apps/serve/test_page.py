"""The page for trying a model, in a real browser."""

import pytest

from tests.apps.serve import made_up

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)>"


def find(browser, selector):
    return browser.find_elements("css selector", selector)


def submit(browser, *texts):
    find(browser, "label:not([hidden]) #first")
    for field, text in zip(find(browser, "textarea"), texts, strict=False):
        browser.execute_script("arguments[0].value = arguments[1]", field, text)
    find(browser, "button")[0].click()


@pytest.mark.parametrize(
    ("model", "texts", "best"),
    [
        (lambda: made_up.classifier(labels=("no", HOSTILE)), ["good"], HOSTILE),
        (lambda: made_up.embedder(length=32), ["cat", f"{HOSTILE}\n"], HOSTILE),
        (made_up.reranker, ["cat", f"dog\ngood {HOSTILE}"], f"good {HOSTILE}"),
        (made_up.picker, ["a", "good\nbad"], "good"),
        (made_up.filler, ["the [MASK]"], "1: cat"),
    ],
)
def test_scores_are_bars_and_text_stays_text(browser, serve, model, texts, best):
    browser.get(serve(model()))
    submit(browser, *texts)
    assert find(browser, ".bar span")[0].text == best
    assert browser.execute_script("return document.images.length") == 0
    assert browser.get_log("browser") == []


@pytest.mark.parametrize(
    ("model", "before", "word"), [(made_up.tagger, [], "Anna"), (made_up.answerer, ["?"], "Oslo")]
)
def test_entities_and_answers_are_marked_after_an_emoji_too(browser, serve, model, before, word):
    browser.get(serve(model()))
    submit(browser, *before, text := f"😀😀 <b> {word} cat")
    assert [mark.text for mark in find(browser, "mark")] == [word]
    assert find(browser, ".text")[0].text == text


def test_it_says_that_a_text_was_cut(browser, serve):
    browser.get(serve(made_up.classifier(max_seq_length=8)))
    submit(browser, "cat " * 9)
    assert "only part" in find(browser, "#truncated")[0].text


def test_it_asks_for_the_key(browser, serve):
    browser.get(serve(made_up.classifier(), "secret"))
    find(browser, "label:not([hidden]) #key")[0].send_keys("secret\n")
    submit(browser, "good")
    assert float(find(browser, "meter")[0].get_attribute("value")) == pytest.approx(0.88, abs=0.01)
    browser.get_log("browser")  # It holds the first request's refusal.

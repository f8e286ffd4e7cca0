import ctypes
import gc
import os
import pickle
import platform

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import bertkit
from tests.support import reviews

TEXTS, LABELS = zip(*reviews(160), strict=True)


@pytest.fixture
def classifier(pretrained):
    flags = {"eval_every_steps": 0}
    return bertkit.SklearnClassifier(
        pretrained, learning_rate=3e-3, num_train_epochs=8, flags=flags
    )


@pytest.mark.slow
def test_a_classifier_learns_any_classes_and_its_pickle_outlives_it(classifier):
    # A table's reader would take the first for two labels, and the second for none.
    labels = [{"positive": "a|b", "negative": "NA"}[label] for label in LABELS]
    fitted = clone(classifier).fit(pd.Series(TEXTS, index=range(160, 0, -1)), labels)
    assert list(fitted.predict(["the cat is good", "a bad dog"])) == ["a|b", "NA"]
    expected, folder = fitted.predict_proba(TEXTS), fitted.model_dir_
    stored = pickle.dumps(fitted)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEXTS)
    del fitted
    gc.collect()
    assert not os.path.exists(folder)
    loaded = pickle.loads(stored)
    np.testing.assert_array_equal(loaded.predict_proba(pd.DataFrame({"any": TEXTS})), expected)


def test_an_embedder_works_in_a_pipeline_and_follows_its_parameters(pretrained, pretrained_deep):
    pipeline = make_pipeline(bertkit.SklearnEmbedder(pretrained_deep), LogisticRegression())
    vectors, folds = (
        bertkit.load(pretrained_deep).embed(TEXTS),
        {"cv": 2, "scoring": "neg_log_loss"},
    )
    by_hand = cross_val_score(LogisticRegression(), vectors, LABELS, **folds)
    np.testing.assert_allclose(
        cross_val_score(pipeline, TEXTS, LABELS, **folds), by_hand, atol=1e-3
    )
    pipeline.fit(TEXTS, LABELS).set_params(sklearnembedder__model=pretrained)
    expected = bertkit.load(pretrained).embed(TEXTS)
    for embedder in (pipeline[0], pickle.loads(pickle.dumps(pipeline))[0]):
        np.testing.assert_array_equal(embedder.transform(TEXTS), expected)


@pytest.mark.slow
def test_a_grid_search_on_pairs_finds_the_rate_that_learns(classifier):
    pairs = np.array([("the cat", text) for text in TEXTS])
    grid = {"sklearnclassifier__learning_rate": [1e-7, 3e-3]}
    search = GridSearchCV(
        make_pipeline(classifier), grid, cv=2, scoring="neg_log_loss", refit=False
    )
    search.fit(pairs, [label == "positive" for label in LABELS])
    assert search.best_params_ == {"sklearnclassifier__learning_rate": 3e-3}
    assert search.best_score_ > -0.3


class MallocInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


def megabytes_in_use():
    """Unlike the resident size, this leaves out what malloc has kept for later."""
    while gc.collect():
        pass
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    _, _, _, _, mapped, _, _, on_the_heap, _, _ = mallinfo2().counts
    return (mapped + on_the_heap) / 1e6


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it asks glibc's allocator")
def test_a_fit_leaves_no_memory_in_use_with_or_without_xla(classifier):
    def grown(xla):
        before = megabytes_in_use()
        classifier.set_params(num_train_epochs=0.2, flags={"xla": xla, "eval_fraction": 0})
        assert len(classifier.fit(TEXTS, LABELS).predict(TEXTS)) == len(TEXTS)
        return megabytes_in_use() - before

    _, _, plain, compiled = map(grown, ["off", "off", "off", "on"])
    # Were they kept, the kernels would take 2 MB, and XLA's programs 38.
    assert plain < 1 and compiled < 5


@pytest.mark.slow
def test_fitting_again_keeps_no_graph_and_no_folder(classifier):
    import tensorflow as tf

    classifier.set_params(num_train_epochs=0.2, flags={"recompute_activations": True})
    num_graphs, folders = [], []
    for _ in range(3):
        classifier.fit(TEXTS, LABELS).predict(TEXTS)
        while gc.collect():
            pass
        # A graph holds the weights that it has read.
        num_graphs.append(sum(issubclass(type(each), tf.Graph) for each in gc.get_objects()))
        folders.append(classifier.model_dir_)
    assert num_graphs[2] == num_graphs[1]
    assert list(map(os.path.exists, folders)) == [False, False, True]

import itertools

import numpy as np

from model_io.metadata import ModelMetadata
from tasks.tagging.chunks import retag, viterbi
from tasks.tagging.tag_set import TagSet, find_entities

LABELS = ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


def test_viterbi_finds_the_likeliest_of_all_valid_taggings():
    paths = itertools.product(range(len(LABELS)), repeat=4)
    tagged = ((path, [LABELS[number] for number in path]) for path in paths)
    valid = [path for path, tags in tagged if retag(tags, "IOB2") == tags]
    for scores in np.random.default_rng(0).dirichlet([0.5] * len(LABELS), (50, 4)):
        best = max(valid, key=lambda path: scores[range(4), path].prod())
        assert tuple(viterbi(scores, LABELS)) == best


def test_a_doubtful_word_splits_a_name_only_in_taggers_without_units():
    logits = np.log([[1, 1, 1, 96, 1], [1, 1, 57, 1, 40], [1, 1, 1, 1, 96]])
    words, places = ["Orla", "de", "Vries"], [(0, 1), (1, 2), (2, 3)]

    def found(**settings):
        metadata = ModelMetadata(labels=LABELS, input_settings={"tag_scheme": "IOB2", **settings})
        entities = find_entities(words, places, logits, TagSet.of_model(metadata))
        return [(each.text, round(each.score, 2)) for each in entities]

    assert found(tag_units="words") == [("Orla de Vries", 0.77)]
    assert found() == [("Orla", 0.96), ("de", 0.57), ("Vries", 0.96)]
    assert found(tag_units=None) == found()  # As a run of 0.1 stores it, once it is resumed.

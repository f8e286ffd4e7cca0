"""Models from the hub, against transformers running the same ones."""

import json

import numpy as np
import pytest

import bertkit
from tests.support import python

pytestmark = pytest.mark.slow

SENTENCES = [
    "Angela Merkel flew from Berlin to New York on Monday.",
    "Nothing here has a name.",
    "The European Union fined Microsoft, Zoë Jørgensen wrote in Le Monde.",
]
MEAN_POOLING = """
import json, sys, transformers
batch = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(
    sys.argv[2:], padding=True, return_tensors="pt")
hidden = transformers.AutoModel.from_pretrained(sys.argv[1])(**batch).last_hidden_state
mask = batch["attention_mask"][..., None]
print(json.dumps(((hidden * mask).sum(1) / mask.sum(1)).tolist()))
"""
ENTITIES = """
import json, sys, transformers
tag = transformers.pipeline("token-classification", sys.argv[1], aggregation_strategy="first")
found = tag(sys.argv[2:])
print(json.dumps([[[e["entity_group"], e["start"], e["end"]] for e in each] for each in found]))
"""


def test_sentence_embeddings_are_the_same(hub, peers):
    model = hub("sentence-transformers/all-MiniLM-L6-v2")
    expected = json.loads(python(MEAN_POOLING, model, *SENTENCES, interpreter=peers))
    np.testing.assert_allclose(bertkit.load(model).embed(SENTENCES, "mean"), expected, atol=1e-4)


def test_the_same_entities_are_found_at_the_same_offsets(hub, peers):
    model = hub("dslim/bert-base-NER")
    expected = json.loads(python(ENTITIES, model, *SENTENCES, interpreter=peers))
    found = bertkit.load(model).predict(SENTENCES)
    assert [[[e.label, e.start, e.end] for e in each] for each in found] == expected
    assert [entity.text for entity in found[0]] == ["Angela Merkel", "Berlin", "New York"]


def test_the_hubs_tiny_has_the_weights_of_the_release(hub, released_tiny):
    ours, theirs = (
        bertkit.load_encoder(model).named_weights()
        for model in (hub("google/bert_uncased_L-2_H-128_A-2"), released_tiny)
    )
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])

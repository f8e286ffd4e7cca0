"""Models from the hub, against transformers running the same ones."""

import json

import numpy as np
import pytest

import bertkit
from model_io.families import FAMILIES
from tests.support import python
from tests.their_folders import write_relative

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
ATTENTION_AND_SALIENCY = """
import json, sys, torch, transformers
results = []
for folder, ids, mask in json.loads(sys.argv[1]):
    model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    vectors = model.get_input_embeddings()(torch.tensor(ids)).detach().requires_grad_()
    found = model(inputs_embeds=vectors, attention_mask=torch.tensor(mask), output_attentions=True)
    found.last_hidden_state[:, 0, 0].sum().backward()
    results.append([torch.stack(found.attentions).tolist(), vectors.grad.tolist()])
print(json.dumps(results))
"""


def test_attention_and_saliency_are_the_same(hub, peers, tmp_path):
    import tensorflow as tf

    folders = [write_relative(tmp_path / name, name) for name in FAMILIES if name != "bert"]
    folders.append(hub("google/bert_uncased_L-2_H-128_A-2"))
    batches = [bertkit.load_tokenizer(folder)(SENTENCES[:2]) for folder in folders]
    job = [
        (str(folder), batch["input_ids"].tolist(), batch["input_mask"].tolist())
        for folder, batch in zip(folders, batches, strict=True)
    ]
    answers = json.loads(python(ATTENTION_AND_SALIENCY, json.dumps(job), interpreter=peers))
    for folder, batch, (their_attention, gradient) in zip(folders, batches, answers, strict=True):
        encoder = bertkit.load_encoder(folder)
        vectors = tf.gather(encoder.embedding_table, batch.pop("input_ids"))
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            inputs = batch | {"inputs_embeds": vectors}
            outputs, attention = encoder(inputs, return_attention_scores=True)
            first = outputs["sequence_output"][:, 0, 0]
        is_query = batch["input_mask"][:, None, :, None]
        assert np.abs((np.array(attention) - their_attention) * is_query).max() < 1e-4, folder
        assert np.abs(tape.gradient(first, vectors) - gradient).max() < 1e-4, folder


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

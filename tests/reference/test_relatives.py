"""BERT's relatives and sentence vectors, against transformers and sentence-transformers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, processors

import bertkit
from core.shared_options import LoadOptions
from data.batches.examples import Example, TextEncoder
from tasks.loading import load_backend
from tasks.tagging.words import encode_words
from tests.model_io.test_families import EXPECTED, IDS, SAMPLED, VARIANTS, write_family
from tests.support import write
from tests.their_folders import add_modules, write_relative, write_their_folder

pytestmark = pytest.mark.slow

AWKWARD = [
    "Hello, world!",
    "  Straße naïve ﬁne² co\xadop\u200b 中文 😀👍🏽 don’t\ttab\nline  ",
    "x" * 150 + " https://example.org/a_b?c=1 Ünïcödé İstanbul مرحبا",
    "",
    "A long text goes on. " * 130,
]
TEXTS = [*([text] for text in AWKWARD), ["Who is it?", AWKWARD[1]]]
TOY_TEXTS = ["the cat", "a very good dog saw the bad fox in new york and oslo", ""]


@pytest.fixture
def ask(peers, tmp_path):
    def results(*calls):
        job = write(tmp_path / "job.json", json.dumps(calls, default=str))
        command = [peers, Path(__file__).with_name("ask_peers.py"), job]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(Path(job).read_text())

    return results


def assert_agrees(kind, folder, texts, expected):
    backend = load_backend(LoadOptions.of(model=str(folder)))
    encode = TextEncoder(
        backend.model.spec.tokenizer, backend.model.spec.config.max_position_embeddings
    )
    for parts, theirs in zip(texts, expected, strict=True):
        [example] = encode(parts)
        assert example.token_ids.tolist() == theirs["ids"], parts
        if kind not in ("classifier", "chooser"):
            example = Example(example.token_ids, example.segment_ids, np.arange(len(example)))
        [ours] = backend.vectors([example]) if kind == "encoder" else backend.outputs([example])
        ours = ours[..., :64] if kind == "filler" else ours
        assert np.abs(ours.ravel() - np.ravel(theirs["values"])).max() < 1e-4, parts


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("encoder", "distilbert/distilbert-base-uncased"),
        ("classifier", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        ("answerer", "distilbert/distilbert-base-cased-distilled-squad"),
        ("encoder", "FacebookAI/roberta-base"),
        ("encoder", "FacebookAI/xlm-roberta-base"),
        ("encoder", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    ],
)
def test_a_released_relative_agrees(hub, ask, kind, name):
    [expected] = ask(["outputs", kind, hub(name), TEXTS])
    assert_agrees(kind, hub(name), TEXTS, expected)


def test_byte_level_pieces_have_their_offsets_and_fill_masks(hub):
    model = bertkit.load(hub("FacebookAI/roberta-base"))
    tokens = model.tokenizer.encode_with_offsets("red barge")
    assert (tokens[0][1:], tokens[1].start, tokens[-1].end) == ((0, 3), 4, 9)
    for mask in ("[MASK]", "<mask>"):
        assert model.fill_mask(f"The capital of France is {mask}.")[0].token == "Paris"


@pytest.mark.parametrize("family", ["distilbert", "roberta", "xlm-roberta", "modernbert"])
def test_transformers_reads_every_export_of_a_relative(task_flags, toys, ask, tmp_path, family):
    start = write_relative(tmp_path / "start", family)
    records = {"input_file": toys / "corpus.txt", "max_seq_length": 32, "dupe_factor": 1}
    bertkit.run("create_pretraining_data", **records, vocab_file=start, output_file=tmp_path / "r")
    short = {"num_train_epochs": 0.1, "do_eval": False, "do_predict": False}
    runs = {
        "filler": ("run_pretraining", {"input_file": tmp_path / "r", "num_train_steps": 2}),
        "classifier": ("run_classifier", task_flags["run_classifier"] | short),
        "tagger": ("run_ner", task_flags["run_ner"] | short),
        "answerer": ("run_squad", task_flags["run_squad"] | short),
        "chooser": ("run_swag", task_flags["run_swag"] | short),
        "encoder": ("run_embedder", task_flags["run_embedder"] | short),
    }
    for kind, (script, flags) in runs.items():
        flags |= {"init_checkpoint": start, "do_train": True}
        bertkit.run(script, **flags, output_dir=tmp_path / kind)
        export = {"format": "huggingface", "output_dir": tmp_path / f"their_{kind}"}
        bertkit.run("export", model=tmp_path / kind, **export)
    texts = [["the cat"], ["a dog", "is good"]]
    answers = ask(*(["outputs", kind, tmp_path / f"their_{kind}", texts] for kind in runs))
    for kind, expected in zip(runs, answers, strict=True):
        # Only a tagger's export puts a space before the first word of a plain text.
        folder = tmp_path / ("their_tagger" if kind == "tagger" else kind)
        assert_agrees(kind, folder, texts, expected)


def test_the_stored_outputs_of_each_family_are_transformers(ask, tmp_path):
    folders = [write_family(tmp_path / family, family) for family in VARIANTS]
    outputs = ask(*(["last_layer", folder, IDS] for folder in folders))
    for family, theirs in zip(VARIANTS, outputs, strict=True):
        assert np.array(theirs)[SAMPLED] == pytest.approx(EXPECTED[family], abs=1e-5), family


def test_models_that_transformers_makes_agree_and_are_exported_unchanged(ask, tmp_path):
    heads = ("classifier", "chooser", "filler")
    kinds = {"camembert": heads[:1], "electra": heads, "mpnet": heads[:1]}
    kinds["electra-small"] = ("classifier", "filler")
    kinds["modernbert"] = (*heads, "tagger", "answerer")
    starts = {family: write_relative(tmp_path / family, family) for family in kinds}
    cases = [(kind, starts[f], tmp_path / f"{f}_{kind}") for f in kinds for kind in kinds[f]]
    # The last is longer than MPNet's farthest bucket, and than a block of ModernBERT's queries.
    texts = [["the cat"], ["the dog", "the cat"], [" ".join(["the cat", "good dog"] * 68)]]
    answers = ask(*(["made", *case, texts] for case in cases))
    for (kind, _, folder), expected in zip(cases, answers, strict=True):
        assert_agrees(kind, folder, texts, expected)
        bertkit.run("export", model=folder, format="huggingface", output_dir=f"{folder}_export")
        before, after = (load_file(f"{folder}{end}/model.safetensors") for end in ("", "_export"))
        assert before.keys() == after.keys(), folder


def assert_same_vectors(folder, texts, expected):
    model = bertkit.load(folder)
    for role, vectors in expected.items():
        ours = model.embed(texts, role=None if role == "none" else role)
        assert np.abs(ours - vectors).max() < 1e-4, (folder, role)


def edit(folder, tensors=lambda stored: stored, **config):
    """Changes a folder's weights and its config.json."""
    save_file(tensors(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    stored = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps(stored | config))
    return folder


def with_byte_level_tokenizer(folder, source):
    """Gives a BERT the tokenizer of a RoBERTa, changed so that it marks a pair's second text."""
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "vocab.txt").unlink()
    return folder


def test_rarer_models_and_their_exports_agree(ask, tmp_path):
    def exported(folder):
        bertkit.run("export", model=folder, format="huggingface", output_dir=f"{folder}_export")
        return f"{folder}_export"

    layer = {"classifier.weight": np.ones((2, 32), "f"), "classifier.bias": np.ones(2, "f")}
    tagger = write_relative(tmp_path / "tagger", "roberta")
    edit(tagger, lambda stored: stored | layer, architectures=["RobertaForTokenClassification"])
    generic = {"tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"}}
    marked, unmarked = (
        with_byte_level_tokenizer(write_their_folder(tmp_path / name, config, **generic), tagger)
        for name, config in (("marked", {}), ("unmarked", {"transformers_version": "5.0.0"}))
    )
    roberta = edit(
        write_their_folder(
            tmp_path / "roberta", tokenizer_config={"tokenizer_class": "BertTokenizer"}
        ),
        lambda stored: {name.replace("bert.", "roberta."): each for name, each in stored.items()},
        model_type="roberta",
        pad_token_id=0,
    )
    toxic = write_their_folder(tmp_path / "toxic", {"id2label": {0: "toxic"}}, bias=[-2.0])
    prompts = {"prompts": {"passage": "the ", "none": ""}, "default_prompt_name": "none"}
    embedder = write_their_folder(tmp_path / "embedder", config_sentence_transformers=prompts)
    add_modules(embedder, ("Pooling", {}))

    pairs, words = [["a cat", "the dog"]], ["the", "cat", "."]
    encoders = [(marked, exported(marked)), (unmarked, unmarked), (roberta, roberta)]
    encoders.append((roberta, exported(roberta)))
    ids, label, vectors, *outputs = ask(
        ["word_ids", exported(tagger), words],
        ["classified", exported(toxic), "a cat"],
        ["vectors", exported(embedder), TOY_TEXTS],
        *(["outputs", "encoder", theirs, pairs] for _, theirs in encoders),
    )
    tokens = encode_words(words, bertkit.load_tokenizer(tagger))
    assert ids[1:-1] == [token for word in tokens for token in word]
    ours = bertkit.load(toxic).predict("a cat")
    assert (ours.label, ours.score) == (label["label"], pytest.approx(label["score"]))
    assert_same_vectors(embedder, TOY_TEXTS, vectors)
    for (folder, _), expected in zip(encoders, outputs, strict=True):
        assert_agrees("encoder", folder, pairs, expected)


def test_released_embedders_and_a_reranker_agree(hub, ask):
    names = ("all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2")
    folders = [hub(f"sentence-transformers/{name}") for name in names]
    reranker, passages = hub("cross-encoder/ms-marco-MiniLM-L6-v2"), list(filter(None, AWKWARD))
    hits = sorted(bertkit.load(reranker).rank("Hi?", passages), key=lambda hit: hit.index)
    # They would cut the long text, of which we score the best passage.
    best = [*passages[:-1], passages[-1][hits[-1].start : hits[-1].end]]
    *vectors, scores = ask(
        *(["vectors", folder, AWKWARD] for folder in folders), ["ranks", reranker, "Hi?", best]
    )
    for folder, expected in zip(folders, vectors, strict=True):
        assert_same_vectors(folder, AWKWARD, expected)
    assert [hit.score for hit in hits] == pytest.approx(scores, abs=1e-4)


def test_every_module_agrees_there_and_back(ask, tmp_path):
    encoder = write_relative(tmp_path / "encoder", "roberta")
    poolings = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
    cases = {tmp_path / "all": (poolings, True), tmp_path / "no_prompt": (["cls", "mean"], False)}
    made = ask(*(["embedder", encoder, folder, TOY_TEXTS, *case] for folder, case in cases.items()))
    for folder, expected in zip(cases, made, strict=True):
        assert_same_vectors(folder, TOY_TEXTS, expected)
        bertkit.run("export", model=folder, format="huggingface", output_dir=f"{folder}_again")
    again = ask(*(["vectors", f"{folder}_again", TOY_TEXTS] for folder in cases))
    for before, after in zip(made, again, strict=True):
        assert np.abs(np.subtract(list(before.values()), list(after.values()))).max() < 1e-5
    # An export is kept only if its sentence vector is the model's.
    for format in ("onnx", "saved_model"):
        bertkit.run("export", model=tmp_path / "all", format=format, output_dir=tmp_path / format)

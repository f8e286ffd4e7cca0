"""Run by the peers' Python: a JSON file lists calls of these functions, and gets their results."""

import json
import sys

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

CLASSES = {
    "encoder": transformers.AutoModel,
    "classifier": transformers.AutoModelForSequenceClassification,
    "tagger": transformers.AutoModelForTokenClassification,
    "answerer": transformers.AutoModelForQuestionAnswering,
    "chooser": transformers.AutoModelForMultipleChoice,
    "filler": transformers.AutoModelForMaskedLM,
}


def outputs(kind, folder, texts):
    """The ids of each text or pair, and the model's outputs for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model, report = CLASSES[kind].from_pretrained(folder, output_loading_info=True)
    assert not [name for name in report["missing_keys"] if "pooler" not in name], report
    results = []
    for parts in texts:
        inputs = tokenizer(*parts, return_tensors="pt", truncation=True)
        found = model.eval()(**{k: v[None] if kind == "chooser" else v for k, v in inputs.items()})
        values = torch.stack(found[:2], -1) if kind == "answerer" else found[0]
        values = values[..., :64] if kind == "filler" else values
        results.append({"ids": inputs["input_ids"][0].tolist(), "values": values[0].tolist()})
    return results


def made(kind, start, folder, texts):
    """Saves a new model with the config and tokenizer of `start`, and returns its outputs."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(start, max_position_embeddings=600)
    model = CLASSES[kind].from_config(config)
    for name, weight in model.named_parameters():
        weight.normal_(float("norm.weight" in name.lower()), 1 if "relative" in name else 0.15)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(start).save_pretrained(folder)
    return outputs(kind, folder, texts)


def last_layer(folder, ids):
    model = transformers.AutoModel.from_pretrained(folder).eval()
    return model(torch.tensor([ids]))[0][0].tolist()


def word_ids(folder, words):
    return transformers.AutoTokenizer.from_pretrained(folder)(
        words, is_split_into_words=True
    ).input_ids


def classified(folder, text):
    return transformers.pipeline("text-classification", folder, device="cpu")(text)[0]


def vectors(folder, texts):
    model = SentenceTransformer(folder, device="cpu")
    ways = {"none": model.encode, "query": model.encode_query, "document": model.encode_document}
    return {role: encode(texts).tolist() for role, encode in ways.items()}


def embedder(encoder, folder, texts, pooling, include_prompt):
    """Saves a model with every kind of module, in the newest form."""
    torch.manual_seed(0)
    first = modules.Transformer(encoder, max_seq_length=12)
    size = first.get_embedding_dimension()
    stack = [
        first,
        modules.Pooling(size, pooling, include_prompt),
        modules.Dense(size * len(pooling), 10),
        modules.Dense(10, 6, bias=False, activation_function=torch.nn.GELU()),
        modules.Normalize(),
    ]
    prompts = {"query": "who is ", "document": "the "}
    SentenceTransformer(modules=stack, prompts=prompts, default_prompt_name="query").save(folder)
    return vectors(folder, texts)


def ranks(folder, query, texts):
    return CrossEncoder(folder, device="cpu").predict([(query, text) for text in texts]).tolist()


with open(sys.argv[1]) as file, torch.no_grad():
    answers = [globals()[name](*arguments) for name, *arguments in json.load(file)]
with open(sys.argv[1], "w") as file:
    json.dump(answers, file)

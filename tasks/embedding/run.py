"""`bertkit run_embedder`: training and scoring a model's sentence vector."""

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from core.errors import InputError, log
from core.files import fingerprint_of_items
from data.batches.order import shuffled
from data.tokenization.tokenizer import Tokenizer, warn_if_mostly_unknown
from inference.backend import Outputs
from inference.evaluation import Evaluation, Scores, Split
from inference.onnx_backend import OnnxBackend
from inference.sentences import SentenceEncoder, require_support
from inference.weights import load_encoder
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec, Overrides, resolve
from model_io.stored_model import StoredModel
from model_io.trained_model import TrainedModel
from modeling.embedder import Embedder
from modeling.sentence_settings import SentenceSettings
from tasks.common.choosing_models import choose_models
from tasks.common.fine_tuning import check_spec, plan_training
from tasks.common.split_files import FOLDER_NAME, TABLE_NAMES, find_files, optional_files
from tasks.common.task_data import TaskData, TrainingSet
from tasks.embedding import HEAD, beir, metrics
from tasks.embedding.options import EmbedderOptions
from tasks.embedding.stream import TextSetStream
from tasks.embedding.text_sets import LABELLED, MATCHES, SCORED, TextSets, read_text_sets
from training.job import Job, run_job
from training.plan import Plan

Texts = TextSets | beir.Collection

_PATTERNS = (*TABLE_NAMES, FOLDER_NAME)
_BEIR_PARTS = {"train_file": ["train"], "eval_file": ["dev", "test"], "predict_file": ["test"]}
_MAIN_METRICS = {MATCHES: "ndcg_at_10", SCORED: "spearman", LABELLED: "neighbour_accuracy"}
_MIN_HELD_OUT = 10
_TEXTS_AT_ONCE = 8192


def run(options: EmbedderOptions) -> Scores:
    return run_job(options, lambda: _prepare(options))


def _prepare(options: EmbedderOptions) -> Job:
    models = choose_models(options, HEAD, most=1)
    start = models[0] if models else None
    spec = start.spec if start else resolve(None, Overrides.of(options))
    sentence = _sentence_settings(start, spec, options)
    options = options.inheriting({"max_seq_length": sentence.max_seq_length})
    check_spec(spec, options)
    encode = SentenceEncoder(spec.tokenizer, sentence, options.max_seq_length)

    train, dev, test = read_all(options)
    dev_splits, test_splits = (
        [_split(name, texts, encode, sentence.similarity)] if texts else []
        for name, texts in (("eval", dev), ("test", test))
    )
    plan = None
    if train:
        stream = TextSetStream(train, encode, options.train_batch_size, options.random_seed)
        examples = list(stream.encoded.values())
        warn_if_mostly_unknown((e.token_ids for e in examples), spec.tokenizer, "the training data")
        task = TaskData(
            name=train.kind,
            num_outputs=0,
            labels=None,
            main_metric="eval_" + _MAIN_METRICS[getattr(dev, "kind", MATCHES)],
            input_settings={"max_seq_length": options.max_seq_length},
            train=TrainingSet(examples, fingerprint_of_items(map(tuple, train.rows)), len(stream)),
            dev=dev_splits,
            test=test_splits,
        )
        plan = _with_sentence(
            plan_training(options, HEAD, task, spec, start), stream, sentence, options
        )

    def load(network: Embedder, model: StoredModel) -> None:
        load_encoder(network, model, will_train=False)
        model.load(network.head_weights())

    def load_start(network: Embedder) -> None:
        if start:
            load(network, start)
        else:
            log.warning("no --init_checkpoint, so the model starts from random weights.")

    def run_export(model: StoredModel) -> Callable[..., Outputs]:
        if options.pooling:
            raise InputError("an ONNX export has its pooling built in. Leave --pooling out.")
        backend = OnnxBackend(TrainedModel.of(model, HEAD))
        return lambda examples, *_: list(backend.sentence_vectors(examples)[:, None])

    tokens = (options.eval_batch_size, options.predict_batch_size)
    evaluation = Evaluation(dev_splits, test_splits, *(n * options.max_seq_length for n in tokens))
    network = functools.partial(
        Embedder,
        sentence=sentence,
        batch_size=options.train_batch_size,
        texts_a_row=plan.stream.examples_a_row if plan else 2,
        is_scored=bool(train and train.kind == SCORED),
        scale=options.scale,
        frozen_layers=options.freeze_layers,
    )
    return Job(
        HEAD,
        network,
        load_start,
        load,
        evaluation,
        plan,
        models,
        run_export=run_export,
        scores_the_start=True,
    )


def read_task(options: EmbedderOptions, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
    """The dev set alone."""
    sentence = metadata.sentence or SentenceSettings()
    encode = SentenceEncoder(tokenizer, sentence, options.max_seq_length)
    texts = _read(options, "eval_file")
    if isinstance(texts, beir.Collection):
        queries, gains = options.dev_rows(texts.queries), options.dev_rows(texts.gains)
        texts = texts._replace(queries=queries, gains=gains)
    else:
        texts = TextSets(texts.kind, options.dev_rows(texts.rows))
    metric = "eval_" + _MAIN_METRICS[getattr(texts, "kind", MATCHES)]
    dev = [_split("eval", texts, encode, sentence.similarity)]
    return TaskData("embedder", 0, None, metric, {}, None, dev, [])


def _sentence_settings(
    start: StoredModel | None, spec: ModelSpec, options: EmbedderOptions
) -> SentenceSettings:
    """The start's own, as far as the flags leave them."""
    sentence = (start and start.metadata.sentence) or SentenceSettings(normalize=True)
    require_support(sentence, start.name if start else "")
    if options.pooling and (options.pooling,) != sentence.pooling:
        if sentence.dense_layers:
            raise InputError(
                "the model's dense layers are made for its own pooling. Leave --pooling out."
            )
        sentence = dataclasses.replace(sentence, pooling=(options.pooling,))
    stored = start.metadata.input_settings.get("max_seq_length") if start else None
    usual = sentence.max_seq_length or stored or options.max_seq_length
    length = options.explicit("max_seq_length") or min(usual, spec.config.max_position_embeddings)
    return dataclasses.replace(
        sentence.with_prompts(options.query_prompt, options.document_prompt),
        max_seq_length=length,
        similarity="cosine" if options.do_train else sentence.similarity,
    )


def _with_sentence(
    plan: Plan, stream: TextSetStream, sentence: SentenceSettings, options: EmbedderOptions
) -> Plan:
    assert plan.metadata.run is not None
    plan.metadata.run["settings"]["scale"] = options.scale
    metadata = dataclasses.replace(plan.metadata, sentence=sentence)
    return dataclasses.replace(plan, stream=stream, metadata=metadata)


def read_all(options: EmbedderOptions) -> tuple[TextSets | None, Texts | None, Texts | None]:
    """What to train on, and the dev and test sets."""
    test = _read(options, "predict_file") if options.do_predict else None
    has_dev = _has_dev(options)
    dev = _read(options, "eval_file") if has_dev else None
    if not options.do_train:
        return None, dev, test
    train = _read(options, "train_file")
    train = train.matches() if isinstance(train, beir.Collection) else train
    if not has_dev:
        kept, held_out = train.split(options.eval_fraction)
        if len(held_out.rows) >= _MIN_HELD_OUT:
            log.info("Holding out %d rows to score on; see --eval_fraction.", len(held_out.rows))
            train, dev = kept, held_out
        elif options.needs_dev:
            raise InputError("there are too few rows to hold some out. Name an --eval_file.")
    if train.kind == LABELLED and len({row.label for row in train.rows}) < 2:
        raise InputError("all the texts have one label, so there is nothing to tell apart.")
    part = shuffled(len(train.rows), 0)[: options.max_train_examples]
    return TextSets(train.kind, [train.rows[index] for index in sorted(part)]), dev, test


def _has_dev(options: EmbedderOptions) -> bool:
    if not options.do_train:
        return options.do_eval
    if folder := _beir_folder(options, "eval_file"):
        return bool(options.eval_file or beir.judgments_file(folder, _BEIR_PARTS["eval_file"]))
    return bool(optional_files(options, "eval_file", _PATTERNS))


def _beir_folder(options: EmbedderOptions, flag: str) -> str | None:
    folder = getattr(options, flag) or options.data_dir
    return folder if folder and beir.is_beir(folder) else None


def _read(options: EmbedderOptions, flag: str) -> Texts:
    if folder := _beir_folder(options, flag):
        return beir.read_collection(folder, _BEIR_PARTS[flag], options.encoding)
    return read_text_sets(find_files(options, flag, _PATTERNS), options)


def _split(name: str, texts: Texts, encode: SentenceEncoder, similarity: str) -> Split:
    if isinstance(texts, TextSets) and texts.kind == MATCHES:
        texts = beir.Collection.of(texts.rows)
    score: Callable[[np.ndarray], Scores]
    if isinstance(texts, beir.Collection):
        examples = [encode([text], "query") for text in texts.queries]
        examples += [encode([text], "document") for text in texts.documents]
        score = functools.partial(metrics.retrieval_scores, texts, similarity)
    else:
        examples = [encode([text], None) for row in texts.rows for text in row.texts]
        if texts.kind == SCORED:
            score = functools.partial(metrics.correlation_scores, [row.score for row in texts.rows])
        else:
            labels = [row.label for row in texts.rows]
            score = functools.partial(metrics.neighbour_scores, labels, similarity)
    title = "The dev set" if name == "eval" else "The test set"
    encode.summarize(title)

    def named_scores(vectors: Iterable[np.ndarray]) -> Scores:
        return {f"{name}_{key}": value for key, value in score(np.asarray(vectors)).items()}

    return Split(title, examples, named_scores, condense=_stacked, part_size=_TEXTS_AT_ONCE)


def _stacked(outputs: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(outputs))

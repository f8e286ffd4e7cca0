"""`bertkit run_embedder`: training and scoring a model's sentence vector."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from core.errors import InputError, log
from core.files import fingerprint_of_items
from data.batches.order import shuffled
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend
from inference.evaluation import Keys, Runner, Scores, Split, shown
from inference.packed_inference import Inference
from inference.sentences import SentenceEncoder, require_support
from inference.weights import load_encoder
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec
from model_io.stored_model import StoredModel
from modeling.config import BertConfig
from modeling.embedder import Embedder
from modeling.sentence_settings import SentenceSettings
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out, row_keys
from tasks.common.split_files import find_files, optional_files
from tasks.common.start_models import choose_models
from tasks.common.task_data import Source, TaskData, TrainingSet
from tasks.embedding import HEAD, beir, metrics
from tasks.embedding.options import EmbedderOptions
from tasks.embedding.text_sets import (
    LABELLED,
    MATCHES,
    SCORED,
    TextSet,
    TextSets,
    TextSetStream,
    read_text_sets,
)
from training.job import run_job
from training.plan import Plan

Texts = TextSets | beir.Collection
KeysOf = Callable[[Sequence[str]], Keys]

_BEIR_PARTS = {"train_file": ["train"], "eval_file": ["dev", "test"], "predict_file": ["test"]}
_MAIN_METRICS = {MATCHES: "ndcg_at_10", SCORED: "spearman", LABELLED: "neighbour_accuracy"}
_MIN_HELD_OUT = 10


def run(options: EmbedderOptions) -> Scores:
    return run_job(EmbedderTask(options))


class EmbedderTask(FineTuningTask[EmbedderOptions]):
    head = HEAD
    recipe_flags = ("scale",)
    _stream: TextSetStream | None = None

    def choose_models(self) -> list[StoredModel]:
        return choose_models(self.options, HEAD, 1)

    def reading_metadata(self, spec: ModelSpec) -> ModelMetadata:
        """Returns the start's own sentence settings, as far as the flags leave them."""
        options = self.options
        start = self.models[0].metadata if self.models else ModelMetadata()
        sentence = start.sentence or SentenceSettings(normalize=True)
        require_support(sentence, options.init_checkpoint or options.output_dir)
        if options.pooling and (options.pooling,) != sentence.pooling:
            if sentence.dense_layers:
                raise InputError(
                    "the model's dense layers are made for its own pooling. Leave --pooling out."
                )
            sentence = replace(sentence, pooling=(options.pooling,))
        stored = sentence.max_seq_length or start.input_settings.get("max_seq_length")
        usual = min(stored or options.max_seq_length, spec.config.max_position_embeddings)
        length = options.explicit("max_seq_length") or usual
        sentence = replace(
            sentence.with_prompts(options.query_prompt, options.document_prompt),
            max_seq_length=length,
            similarity="cosine" if options.do_train else sentence.similarity,
        )
        return ModelMetadata(input_settings={"max_seq_length": length}, sentence=sentence)

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        options = self.options
        sentence = self._sentence = metadata.sentence or SentenceSettings()
        encode = SentenceEncoder(NormalizingTokenizer(tokenizer), sentence, options.max_seq_length)

        def keys_of(texts: Sequence[str]) -> Keys:
            ids = sorted(tokenizer.encode(text)[: options.max_seq_length - 2] for text in texts)
            return row_keys(texts, ids)

        def split_of(texts: Texts, name: str, pattern: str) -> VectorSplit:
            return VectorSplit(name, texts, pattern, encode, sentence.similarity, keys_of)

        dev, test, train = [], [], None
        if options.do_predict:
            test.append(split_of(_read(options, "predict_file"), "The test set", "test_{}"))
        if _has_dev(options):
            dev.append(split_of(_read(options, "eval_file"), "The dev set", "eval_{}"))
        if options.do_train:
            texts = _read(options, "train_file")
            sets = texts.matches() if isinstance(texts, beir.Collection) else texts
            if not dev:
                sets, held = _hold_out(sets, options, keys_of)
                if held:
                    dev.append(split_of(held, "The dev set", "eval_{}"))
                    dev[0].is_held_out = True
            if sets.kind == LABELLED and len({row.label for row in sets.rows}) < 2:
                raise InputError("all the texts have one label, so there is nothing to tell apart.")
            part = shuffled(len(sets.rows), 0)[: options.max_train_examples]
            sets = TextSets(sets.kind, [sets.rows[index] for index in sorted(part)])
            self._stream = TextSetStream(
                sets, encode, options.train_batch_size, options.random_seed
            )
            fingerprint = fingerprint_of_items(map(tuple, sets.rows))
            sources = [Source(row.texts, keys_of(row.texts[:2])) for row in sets.rows]
            examples = list(self._stream.encoded.values())
            train = TrainingSet(examples, fingerprint, len(sets.rows), sources)
        return TaskData(
            name=sets.kind if train else "embedder",
            num_outputs=0,
            labels=None,
            main_metric="eval_" + _MAIN_METRICS[dev[0].kind if dev else MATCHES],
            input_settings={"max_seq_length": options.max_seq_length},
            train=train,
            dev=dev,
            test=test,
        )

    def data_to_train_on(self, spec: ModelSpec) -> TaskData:
        return self.data  # `read` has taken the part that --max_train_examples asks for.

    def make_plan(self, spec: ModelSpec, start: StoredModel | None) -> Plan:
        assert self._stream is not None
        plan = super().make_plan(spec, start)
        metadata = replace(plan.metadata, sentence=self._sentence)
        return replace(plan, stream=self._stream, metadata=metadata)

    def build(self, config: BertConfig, **settings: Any) -> Embedder:
        return Embedder(
            config,
            sentence=self._sentence,
            batch_size=self.options.train_batch_size,
            texts_per_row=self._stream.examples_per_row if self._stream else 2,
            is_scored=self.data.name == SCORED,
            scale=self.options.scale,
            frozen_layers=self.options.freeze_layers,
            **settings,
        )

    def load_start(self, network: Any, start: StoredModel) -> None:
        self.load(network, start)

    def before_training(self, inference: Inference) -> None:
        self._scores_before = self.evaluation.dev_scores(inference, ModelMetadata())
        if self._scores_before:
            log.info("Before training: %s", shown(self._scores_before))

    def after_training(self, inference: Inference, metadata: ModelMetadata) -> ModelMetadata:
        run = {**(metadata.run or {}), "scores_before": self._scores_before}
        return super().after_training(inference, replace(metadata, run=run))

    def load(self, network: Any, model: StoredModel) -> None:
        load_encoder(network, model, will_train=False)
        model.load(network.head_weights())

    def backend_runner(self, backend: Backend) -> Runner:
        if self.options.pooling:
            raise InputError("an ONNX export has its pooling built in. Leave --pooling out.")
        return lambda examples, *_: list(backend.sentence_vectors(examples)[:, None])


class VectorSplit(Split[tuple[Any, Any]]):
    """Queries, scored pairs or labelled texts. A result is what was found, and what is right."""

    part_size = 8192

    def __init__(
        self,
        name: str,
        texts: Texts,
        pattern: str,
        encode: SentenceEncoder,
        similarity: str,
        keys_of: KeysOf,
    ) -> None:
        if isinstance(texts, TextSets) and texts.kind == MATCHES:
            texts = beir.Collection.of(texts.rows)
        if isinstance(texts, beir.Collection):
            self.kind, documents = MATCHES, texts.documents
            examples = [encode([text], "query") for text in texts.queries]
            examples += [encode([text], "document") for text in documents]
            # A query has been seen if it was trained on with one of its answers.
            keys = []
            for query, gains in zip(texts.queries, texts.gains, strict=True):
                pairs = (keys_of([query, documents[n]]) for n in gains if n >= 0)
                keys.append((keys_of([query])[0], *itertools.chain(*pairs)))
        else:
            self.kind = texts.kind
            examples = [encode([text], None) for row in texts.rows for text in row.texts]
            keys = [keys_of(row.texts) for row in texts.rows]
        encode.summarize(name)
        super().__init__(name, examples, pattern, keys)
        self._texts, self._similarity = texts, similarity

    def results(
        self, outputs: Iterator[np.ndarray], metadata: ModelMetadata
    ) -> list[tuple[Any, Any]]:
        texts, vectors = self._texts, np.concatenate(list(outputs))
        if isinstance(texts, beir.Collection):
            rankings = metrics.search(texts, self._similarity, vectors)
            return list(zip(rankings, texts.gains, strict=True))
        if texts.kind == SCORED:
            cosines = metrics.pair_cosines(vectors)
            return [(cosine, row.score) for cosine, row in zip(cosines, texts.rows, strict=True)]
        neighbours = zip(metrics.nearest_others(vectors, self._similarity), texts.rows, strict=True)
        return [(texts.rows[index].label, row.label) for index, row in neighbours]

    def score(self, results: Sequence[tuple[Any, Any]]) -> Scores:
        found, truths = zip(*results, strict=True)
        if self.kind == MATCHES:
            return metrics.ranking_scores(found, truths)
        if self.kind == SCORED:
            return metrics.correlation_scores(found, truths)
        num_right = sum(label == truth for label, truth in results)
        return {"neighbour_accuracy": num_right / len(results)}


def _hold_out(
    sets: TextSets, options: EmbedderOptions, keys_of: KeysOf
) -> tuple[TextSets, TextSets | None]:
    """Holds out first texts with all their rows, unless those would be too few for a score."""

    def keys(row: TextSet) -> Keys:
        return keys_of(row.texts[:1]) + keys_of(row.texts[:2])

    grouping = keys if groups_duplicates(options, ModelMetadata()) else None
    kept, held = hold_out(
        sets.rows, options.eval_fraction, lambda row: row.texts[0], grouping, rounding=int
    )
    if len(held) >= _MIN_HELD_OUT:
        require_held_out(kept, held)
        return TextSets(sets.kind, kept), TextSets(sets.kind, held)
    if options.needs_dev:
        raise InputError("there are too few rows to hold some out. Name an --eval_file.")
    return sets, None


def _has_dev(options: EmbedderOptions) -> bool:
    if not options.do_train:
        return options.do_eval
    if folder := _beir_folder(options, "eval_file"):
        return bool(options.eval_file or beir.judgments_file(folder, _BEIR_PARTS["eval_file"]))
    return bool(optional_files(options, "eval_file"))


def _beir_folder(options: EmbedderOptions, flag: str) -> str | None:
    folder = getattr(options, flag) or options.data_dir
    return folder if folder and beir.is_beir(folder) else None


def _read(options: EmbedderOptions, flag: str) -> Texts:
    if folder := _beir_folder(options, flag):
        return beir.read_collection(folder, _BEIR_PARTS[flag], options.encoding)
    return read_text_sets(find_files(options, flag), options)

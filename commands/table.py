"""The `bertkit` command's smaller subcommands."""

from commands.options import (
    CorpusOptions,
    ExportOptions,
    InfoOptions,
    PredictOptions,
    SubmissionOptions,
    VocabularyOptions,
)
from commands.running import Command


def prepare_corpus(options: CorpusOptions) -> None:
    """Turns raw text into the corpus that create_pretraining_data.py reads.

    bertkit prepare-corpus --input_file=documents/ --output_file=corpus.txt
    """
    from tasks.pretraining import corpus_preparation

    corpus_preparation.run(options)


def build_vocab(options: VocabularyOptions) -> None:
    """Learns a WordPiece vocabulary, or adds a domain's words to a model.

    bertkit build-vocab --input_file=corpus.txt --output_file=vocab.txt --vocab_size=30000
    bertkit build-vocab --input_file=corpus.txt --init_checkpoint=MODEL --output_dir=extended
    """
    from tasks.pretraining import vocabulary_building

    vocabulary_building.run(options)


def predict(options: PredictOptions) -> None:
    """Runs a model on texts from the arguments, a file or a pipe, and writes JSON Lines.

    bertkit predict --model=runs/reviews "Arrived broken." "Works well."

    " ||| " separates a pair, a question from its context, or a context from each choice. A line
    may also be a JSON object: text and text_pair, question and context, or context and choices.
    """
    from commands import predict as batch_prediction

    batch_prediction.run(options)


def export(options: ExportOptions) -> None:
    """Writes a model for TensorFlow Serving, transformers or ONNX Runtime, and checks it.

    bertkit export --model=runs/reviews --format=onnx --output_dir=exports/reviews
    """
    from commands import export as exports

    exports.run(options)


def info(options: InfoOptions) -> None:
    """Says what models or record files hold.

    bertkit info runs/reviews records/train.tfrecord
    """
    from commands import info as description

    description.run(options)


def glue_submission(options: SubmissionOptions) -> None:
    """Gathers runs' predictions into the zip file that the GLUE server takes.

    bertkit glue-submission runs/glue/* --output_file=submission.zip
    """
    from tasks.classification import glue_submission

    glue_submission.run(options)


TOOLS: dict[str, Command] = {
    "predict": Command(predict.__doc__, PredictOptions, predict),
    "export": Command(export.__doc__, ExportOptions, export),
    "info": Command(info.__doc__, InfoOptions, info),
    "prepare-corpus": Command(prepare_corpus.__doc__, CorpusOptions, prepare_corpus),
    "build-vocab": Command(build_vocab.__doc__, VocabularyOptions, build_vocab),
    "glue-submission": Command(glue_submission.__doc__, SubmissionOptions, glue_submission),
}

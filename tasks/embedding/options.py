"""The options of extract_features.py and of run_embedder."""

from core.errors import InputError
from core.options import NO_EFFECT, option, path, required_path
from core.shared_options import POOLINGS, ModelOptions, PromptOptions, TrainingOptions
from tasks.common.options import SKIP_BAD_ROWS, SplitFileOptions

_OPTIMIZER = TrainingOptions.specs()["optimizer"]


class FeatureOptions(ModelOptions):
    """Writes BERT's vectors for each line of a text file. " ||| " splits a line into a pair.

    python extract_features.py --input_file=input.txt --output_file=features.jsonl \\
        --init_checkpoint=google-bert/bert-base-uncased --layers=-1,-2
    """

    input_file: str = required_path("The text, one example a line.")
    output_file: str = required_path(
        "JSON Lines with every token's vectors or, if it ends in .npy, one vector a line."
    )
    init_checkpoint: str = required_path(
        "The model: a checkpoint, a model folder, a Hugging Face folder or a hub name."
    )
    layers: str = option(
        "-1,-2,-3,-4",
        "The layers to write, as Python indexes them. When not given, .npy takes the last alone.",
    )
    pooling: str = option("mean", "How .npy makes one vector of a line's.", choices=POOLINGS)
    batch_size: int = option(
        32, "A batch holds this many times --max_seq_length tokens.", minimum=1
    )
    use_one_hot_embeddings: bool = option(False, NO_EFFECT)

    @property
    def is_pooled(self) -> bool:
        return self.output_file.lower().endswith(".npy")

    def layer_indices(self) -> list[int]:
        if self.is_pooled and "layers" not in self.given:
            return [-1]
        try:
            return [int(index) for index in self.layers.split(",")]
        except ValueError as error:
            raise InputError(f"--layers={self.layers} is not a list such as -1,-2.") from error

    def check(self) -> None:
        super().check()
        self.layer_indices()
        if "pooling" in self.given and not self.is_pooled:
            raise InputError("--pooling needs an --output_file that ends in .npy.")


class EmbedderOptions(SplitFileOptions, PromptOptions):
    """Trains a model to give similar texts similar vectors, and scores it before and after.

    bertkit run_embedder --train_file=questions_and_answers.csv --do_train \\
        --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --output_dir=runs/embedder

    It learns from pairs that match (with any columns named negative), from pairs with a score, from
    texts with a label, or from a folder in BEIR's layout.
    """

    init_checkpoint: str | None = path(
        "The starting weights: a checkpoint, a model folder, a Hugging Face folder or a hub name."
    )
    data_dir: str | None = path("A folder in BEIR's layout, or with train, dev and test tables.")
    eval_file: str | None = path("The dev set. Without one, a part of --train_file is held out.")
    do_predict: bool = option(False, "Score the model on the test set.")
    predict_file: str | None = path("The test set.")
    eval_fraction: float = option(
        0.1, "The share to hold out when there is no dev set; 0 for none.", minimum=0, maximum=0.5
    )
    text_column: str | None = option(
        None, "The first text's column. By default, query or the like."
    )
    text_pair_column: str | None = option(None, "That of the text that goes with it.")
    label_column: str | None = option(None, "That of a text's label, or of a pair's score.")
    column_names: str | None = option(None, "For files without a header: their columns, in order.")
    skip_bad_rows: bool = option(False, SKIP_BAD_ROWS)
    pooling: str | None = option(None, "By default, the model's own, or mean.", choices=POOLINGS)
    scale: float = option(20.0, "The loss multiplies cosines by this.", minimum=0)
    optimizer: str = option("adamw", _OPTIMIZER.help, choices=_OPTIMIZER.choices)

    def needed_files(self) -> list[str]:
        return [name for name in super().needed_files() if name != "eval_file" or not self.do_train]

"""The options of extract_features.py and of run_embedder."""

from core.errors import InputError
from core.options import NO_EFFECT, option, path, required_path
from core.shared_options import POOLINGS, ModelOptions, PromptOptions, TrainingOptions
from tasks.common.options import TableOptions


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


class EmbedderOptions(TableOptions, PromptOptions):
    """Trains a model to give similar texts similar vectors, and scores it before and after.

    bertkit run_embedder --train_file=questions_and_answers.csv --do_train \\
        --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 --output_dir=runs/embedder

    It learns from pairs that match (with any columns named negative), from pairs with a score, from
    texts with a label, or from a folder in BEIR's layout.
    """

    init_checkpoint: str | None = ModelOptions.override("init_checkpoint", None)
    data_dir: str | None = path("A folder in BEIR's layout, or with train, dev and test tables.")
    do_predict: bool = option(False, "Score the model on the test set.")
    pooling: str | None = option(None, "By default, the model's own, or mean.", choices=POOLINGS)
    scale: float = option(20.0, "The loss multiplies cosines by this.", minimum=0)
    optimizer: str = TrainingOptions.override("optimizer", "adamw")

    @property
    def may_hold_out(self) -> bool:
        return self.do_train

"""The options of run_swag.py."""

from tasks.common.options import HoldOutOptions


class SwagOptions(HoldOutOptions):
    """Fine-tunes BERT to choose among endings: SWAG, or any file in its layout.

    python run_swag.py --data_dir=swag --do_train --do_eval --train_batch_size=16 \\
        --init_checkpoint=google-bert/bert-base-uncased --learning_rate=2e-5 --output_dir=runs/swag
    """

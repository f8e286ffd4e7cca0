"""The subcommands that run other commands."""

from commands.experiments.options import AblationOptions, SweepOptions
from commands.running import Command


def sweep(options: SweepOptions) -> dict[str, float]:
    """Runs a fine-tuning script over a grid, picks on dev, and prints it beside the paper.

    bertkit sweep run_ner --flagfile=recipes/conll.flags --data_dir=conll2003 \\
        --learning_rate=3e-5,5e-5 --random_seed=1,2,3,4,5 --output_dir=runs/sweep

    Other flags go to the script. The same command continues where it stopped.
    """
    from commands.experiments import sweep

    return sweep.run(options)


def ablate(options: AblationOptions) -> dict[str, float]:
    """Pre-trains the paper's ablations on one budget, fine-tunes each, and compares them.

    bertkit ablate --input_file=train.tfrecord --vocab_file=vocab.txt --bert_config_file=tiny \\
        --num_train_steps=20000 --tasks=run_ner:conll.flags --output_dir=runs/ablation

    Other flags go to run_pretraining.py. The same command continues where it stopped.
    """
    from commands.experiments import ablation

    return ablation.run(options)


EXPERIMENTS: dict[str, Command] = {
    "sweep": Command(sweep.__doc__, SweepOptions, sweep),
    "ablate": Command(ablate.__doc__, AblationOptions, ablate),
}

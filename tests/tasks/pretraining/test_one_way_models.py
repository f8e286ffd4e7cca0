import numpy as np
import pytest

import bertkit
from inference.evaluation import read_results
from tests.support import refusal, write_config


def test_a_language_model_stays_one(one_way, toys, tmp_path):
    flags = {"input_file": toys / "train.tfrecord", "init_checkpoint": one_way("rtl")}
    flags |= {"do_eval": True, "max_eval_steps": 2, "output_dir": tmp_path}
    stored = read_results(one_way("rtl") / "eval_results.txt")
    assert stored.pop("rows_in_training") == 16  # Only the run that trained knows that.
    assert bertkit.run("run_pretraining", **flags) == pytest.approx(stored)
    assert "direction is rtl" in refusal("run_pretraining", **flags, objective="mlm")
    with pytest.raises(bertkit.InputError, match="no masked-LM head"):
        bertkit.load(one_way("rtl")).fill_mask("the [MASK]")


def test_the_direction_is_saved_and_cannot_be_lost(one_way, task_flags, tmp_path):
    assert read_results(one_way("ltr") / "eval_results.txt").keys() > {"lm_loss", "lm_accuracy"}
    model = bertkit.load(one_way("ltr"))
    assert model.config.direction == "ltr"
    assert np.ptp(model.embed(["a cat", "a dog"], "cls"), axis=0).any()

    both = write_config(tmp_path / "both.json", direction="both")
    flags = task_flags["run_classifier"] | {"init_checkpoint": one_way("ltr")}
    message = refusal("run_classifier", **flags, bert_config_file=both, output_dir=tmp_path / "x")
    assert "has direction both" in message
    export = {"model": one_way("ltr"), "output_dir": tmp_path / "export"}
    assert "one direction" in refusal("export", **export, format="huggingface")


@pytest.mark.slow
def test_the_direction_holds_in_fine_tuning_and_in_an_export(one_way, task_flags, tmp_path):
    flags = task_flags["run_classifier"] | {"init_checkpoint": one_way("ltr")}
    scores = bertkit.run("run_classifier", **flags, output_dir=tmp_path / "run")
    assert scores["eval_accuracy"] > 0.9
    model = bertkit.load(tmp_path / "run")
    assert (model.config.direction, model.predict("a cat is bad").label) == ("ltr", "negative")
    bertkit.run("export", model=tmp_path / "run", output_dir=tmp_path / "export", format="onnx")
    assert (tmp_path / "export/model.onnx").exists()

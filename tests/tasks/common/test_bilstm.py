import pytest

import bertkit
from tests.support import read_weights, refusal


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "metric", "least", "xla"),
    [("run_ner", "eval_f1", 0.9, "on"), ("run_squad", "f1", 90, "off")],
)
def test_a_bilstm_learns_and_is_stored(task_flags, tmp_path, script, metric, least, xla):
    flags = task_flags[script] | {"num_train_epochs": 8, "xla": xla, "output_dir": tmp_path}
    scores = bertkit.run(script, **flags, bilstm_layers=1, bilstm_size=24)
    assert scores[metric] > least
    assert any("/bilstm/layer_0/" in name for name in read_weights(tmp_path))
    again = bertkit.run(script, **flags | {"do_train": False, "xla": "off"})
    assert again == pytest.approx(scores, abs=1e-4)
    assert "its head has" in refusal(script, **flags, bilstm_layers=2)


def test_a_size_without_layers_is_refused(task_flags, tmp_path):
    message = refusal("run_squad", **task_flags["run_squad"], bilstm_size=8, output_dir=tmp_path)
    assert "needs --bilstm_layers" in message

import pytest

from training.run_folder import RunState


@pytest.mark.parametrize(
    ("scores", "best_step", "patience_used"),
    [
        ([0, 0, 0], 3, 0),
        ([0.01, 0, 0], 1, 0),
        ([0.01, 0, 0.3, 0.2], 3, 1),
        ([0.5, 0.5, 0], 1, 2),
    ],
)
def test_scores_of_0_count_only_once_the_model_has_learned(scores, best_step, patience_used):
    state = RunState()
    for state.step, score in enumerate(scores, start=1):
        assert state.note_score(score) == (state.best_step == state.step)
    assert (state.best_step, state.scores_since_best) == (best_step, patience_used)

"""Ending a run on time: its speed drifts, so the steps that are left are counted again."""

from collections.abc import Callable
from typing import NamedTuple

from apps.pretrain.chain import Finished

# The shares of the run at which it stops to count.
_RECOUNTS = (0.45, 0.8)
# A shorter run would spend too much of its time on starting again.
_MIN_STARTS_IN_A_LONG_RUN = 30
_MIN_STEPS = 10


class Speed(NamedTuple):
    start_seconds: float
    step_seconds: float

    def steps_in(self, seconds: float, num_starts: int) -> int:
        stepping = seconds - num_starts * self.start_seconds
        return max(_MIN_STEPS, int(stepping / self.step_seconds))


def train_for(
    seconds: float, speed: Speed, most_steps: int, train: Callable[[int, int | None], Finished]
) -> tuple[Finished, int]:
    """`train(total, stop)` goes on up to a stop, or to the end. Returns its last, and the steps."""
    is_long = seconds > _MIN_STARTS_IN_A_LONG_RUN * speed.start_seconds
    shares = _RECOUNTS if is_long else ()
    done = 0
    for number, share in enumerate(shares):
        total = min(most_steps, done + speed.steps_in(seconds, len(shares) + 1 - number))
        stop = round(share * total)
        if stop > done and total < most_steps:
            part = train(total, stop)
            stepping = max(part.seconds - speed.start_seconds, part.seconds / 2)
            speed = speed._replace(step_seconds=stepping / (stop - done))
            seconds, done = seconds - part.seconds, stop
    total = min(most_steps, done + speed.steps_in(seconds, 1))
    return train(total, None), total

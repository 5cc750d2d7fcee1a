"""Training for a time instead of a number of steps."""

import time

import numpy as np
from ignite.engine import Engine, Events
from torch.optim import Optimizer

_WARM_UP = 0.1


class TimeBudget:
    """Stops an engine once this process has spent `cpu_s` of processor time on it, summed over its threads.

    With an `optimizer`, the learning rate rises to its set value and falls to zero over that time. How many steps
    fit depends on the machine, so such a training cannot be repeated exactly.
    """

    def __init__(self, cpu_s: float, optimizer: Optimizer | None = None) -> None:
        self.cpu_s, self.groups = cpu_s, [] if optimizer is None else optimizer.param_groups
        self.rates = [group["lr"] for group in self.groups]
        self.started = 0.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.STARTED | Events.ITERATION_COMPLETED, self._advance)

    def _start(self) -> None:
        self.started = time.process_time()

    def _advance(self, engine: Engine) -> None:
        spent = (time.process_time() - self.started) / self.cpu_s
        height = (1 - np.cos(np.interp(spent, [0, _WARM_UP, 1], [0.4, np.pi, 0]))) / 2
        for group, rate in zip(self.groups, self.rates, strict=True):
            group["lr"] = rate * float(height)
        if spent >= 1:
            engine.terminate()

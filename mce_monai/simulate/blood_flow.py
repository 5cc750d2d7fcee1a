"""A simulated subject's blood flow, and the bubbles that it carries into the wall after a flash."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import boxcox

from mce_monai.simulate.effects import Effects

_QUANTILES = (np.arange(512) + 0.5) / 512
_DEFECTS = ([3, 9], [9, 14], [14, 17, 16], [12, 6], [16, 12])  # neighbours on one side of the A4C view, or its apex


class BloodFlow:
    """The flow in the inner and the outer half of seven segments.

    Args:
        segments: their AHA numbers.
        seed: decides the subject's flow and defect.
        effects: the subject's effects.
        stress: whether the flow is raised, as it hardly is in a defect.
        defect: whether two or three neighbouring segments are poorly perfused.

    Attributes:
        beta_per_s: the (2, 7) flow over the volume, which is the refill's slope at its start.
        blood_volume: the (2, 7) plateaus at end-systole, as shares of the cavity's power.
        defects: the numbers of the poorly perfused segments.
        tissue_echo: the wall's own power, without contrast.
    """

    def __init__(self, segments: Sequence[int], seed: int, effects: Effects, *, stress: bool, defect: bool) -> None:
        random = np.random.RandomState([seed, 2])
        beta = random.uniform(0.35, 0.7) * np.exp(0.08 * random.standard_normal(18))
        volume = random.uniform(0.07, 0.12) * np.exp(0.08 * random.standard_normal(18))
        self.defects = _DEFECTS[random.randint(len(_DEFECTS))] * defect
        slower, emptier = random.uniform(0.45, 0.65), random.uniform(0.5, 0.75)
        faster, fuller = random.uniform(1.6, 2.6), random.uniform(1.0, 1.25)
        is_poor = np.isin(segments, self.defects) & np.array([[True], ["inner_defect" not in effects.names]])
        layers = effects.uniform("transmural", 1.0, 1.3, off=1.0) ** np.array([[0.25], [-0.25]])
        self.beta_per_s = layers * beta[list(segments)] * np.where(is_poor, slower * 1.15**stress, faster**stress)
        self.blood_volume = layers * volume[list(segments)] * np.where(is_poor, emptier, fuller**stress)
        self.tissue_echo = volume.mean() * effects.uniform("tissue_echo", 0.02, 0.12)
        self._diastolic_gain = effects.uniform("transmural", 0.05, 0.2)
        # How long the blood has been in the wall. At 0 that is exponential; above, some lingers; below, less does.
        self._ages = boxcox(1 / _QUANTILES, effects.uniform("refill_shape", -0.15, 0.15))

    def bubbles(
        self, time_s: float, concentration: Callable[[np.ndarray], np.ndarray], destroyed: float, squeeze: float
    ) -> np.ndarray:
        """Give the (2, 7) power of the bubbles in the wall.

        Args:
            time_s: the time since the flash; negative before it.
            concentration: gives the blood's concentration of bubbles at such times.
            destroyed: the share of the wall's bubbles that the flash burst.
            squeeze: the contraction, from 0 at end-diastole to 1 at end-systole, which presses blood out of the wall.
        """
        entered_s = time_s - self._ages / self.beta_per_s[..., None]
        left = concentration(entered_s) * (1 - destroyed * ((entered_s < 0) & (time_s >= 0)))
        return self.blood_volume * left.mean(axis=2) * (1 + self._diastolic_gain * (1 - squeeze))

    def truth(self, part: int) -> dict[str, float]:
        """Give one segment's beta, blood volume and flow through the whole wall."""
        volume, flow = self.blood_volume[:, part].mean(), (self.blood_volume * self.beta_per_s)[:, part].mean()
        return {"beta_per_s": flow / volume, "relative_blood_volume": volume, "relative_flow_per_s": flow}

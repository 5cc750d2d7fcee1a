"""How large the experiments are."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Size:
    """The defaults are the full set. A count of None takes all there are."""

    name: str = "full"
    training_patients: int = 40
    """For the 2D paper's variants: 160 frames of CAMUS, where the paper has 159."""
    test_patients: int | None = None
    clip_patients: int | None = None
    folds: int = 3
    depths: tuple[int, ...] = (4, 8, 12, 16, 24)
    forest: dict[str, Any] = field(default_factory=dict)
    """Keys that shrink every 2D forest further."""
    curve_steps: dict[int | None, int] = field(default_factory=lambda: {5: 300, 14: 600, 50: 700, None: 1200})
    """For each number of patients on the learning curve, the steps of our network. The last is the shared one."""
    caffenet: dict[str, Any] = field(default_factory=lambda: {"box_steps": 200})
    trial_cpu_s: tuple[float, float] = (120.0, 30.0)
    """How long the 2D and the 3D U-Net are trained to try a learning rate."""
    grid_points: int = 3
    """How many values of a baseline's setting are tried."""
    hearts: tuple[int, ...] = (6, 18, 36)
    """The 3D training sizes in patients, in the paper's proportions."""
    test_hearts: int = 12
    heart_voxels: int = 80
    forest_3d: dict[str, Any] = field(default_factory=dict)


FULL = Size()
QUICK = Size(
    name="quick",
    training_patients=6,
    test_patients=4,
    clip_patients=2,
    folds=2,
    depths=(4, 24),
    forest={"trees": 2, "candidates": 40},
    curve_steps={5: 60, 14: 200},
    caffenet={"box_steps": 10, "box_options": {"width": 0.1}},
    trial_cpu_s=(3.0, 3.0),
    grid_points=2,
    hearts=(2, 4),
    test_hearts=3,
    heart_voxels=48,
    forest_3d={"trees": 3, "candidates": 30, "min_samples": 20, "copies": 0},
)

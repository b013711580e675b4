"""How one member is shaped and trained."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...] = (128, 128, 128)
    epochs: int = 40
    bunch: int = 128
    rate: float = 0.004
    dropout: float = 0.0
    weight_decay: float = 0.01
    smoothing: float = 0.1
    beta_2: float = 0.95
    spread: float = 1.0
    depth: int = 3
    waves: int = 8
    ramps: int = 32
    ramp_height: float = 0.1
    frequency: float = 0.1
    mix_spread: float = 1.0
    table_spread: float = 0.3
    category_units: int = 8
    paces: dict[str, float] = field(
        default_factory=lambda: {"factor": 10, "frequency": 3, "phase": 0.5, "mix": 3, "table": 3}
    )

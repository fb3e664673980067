"""How each framework steps the neurons that it exports. NIR holds their constants, but not these rules."""

from dataclasses import dataclass
from typing import Literal

from gridbeat.spiking.network import MAX_SPIKES


@dataclass(frozen=True)
class Framework:
    title: str
    summary: str
    """What the report says of it."""
    dt: float | None = None
    decay: Literal["euler", "clamped", "exponential"] = "euler"
    """What a state keeps in a step: 1 - dt / tau; that, held between 0 and 1; or exp(-dt / tau)."""
    reset: str = "zero"
    reset_delay: bool = False
    inclusive: bool = False
    most_spikes: int = 1
    starts_at_leak: bool = False


SEVERAL = "exponential decay, and a spike for each whole threshold in the voltage"
FRAMEWORKS = {
    None: Framework("NIR", "forward Euler, one spike in a step when the voltage is above the threshold, reset at once"),
    "snntorch": Framework(
        "snnTorch", "one spike in a step, reset a step later", 1e-4, "clamped", "subtract", reset_delay=True
    ),
    # Its exporter multiplies the time constants by the cell's step of 1e-3.
    "norse": Framework("Norse", "forward Euler from v_leak, with the whole input added", 1e-6, starts_at_leak=True),
    "sinabs": Framework("Sinabs", SEVERAL, 1.0, "exponential", "subtract", inclusive=True, most_spikes=MAX_SPIKES),
    "rockpool": Framework("Rockpool", SEVERAL, 1e-3, "exponential", "subtract", inclusive=True, most_spikes=MAX_SPIKES),
}

"""The `[spiking]` table."""

from pydantic import Field

from gridbeat.chip.section import Section


class Spiking(Section):
    """The neuromorphic cores and their router."""

    cores: int = Field(16, ge=1, le=4096, description="neuromorphic cores")
    neurons_per_core: int = Field(1024, ge=1, le=1 << 16, description="neurons in each core")
    synapses_per_core: int = Field(262144, ge=1, le=1 << 24, description="synapses in each core")
    fifo_depth: int = Field(16, ge=1, le=4096, description="packets in each input and output FIFO")
    router_lanes: int = Field(4, ge=1, le=256, description="packets that the router moves in a cycle")
    weight_bits: int = Field(8, ge=2, le=16, description="bits of a synapse's weight")
    state_bits: int = Field(24, ge=12, le=32, description="bits of a neuron's voltage and current")


PRESETS: dict[str, dict[str, object]] = {
    "tiny": {
        "spiking.cores": 4,
        "spiking.neurons_per_core": 32,
        "spiking.synapses_per_core": 2048,
        "spiking.fifo_depth": 4,
        "spiking.router_lanes": 1,
    },
    "server": {"spiking.cores": 256, "spiking.router_lanes": 16},
}

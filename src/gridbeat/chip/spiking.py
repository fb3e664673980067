"""The `[spiking]` table."""

from pydantic import Field

from gridbeat.chip.section import Section


class Spiking(Section):
    """The neuromorphic cores and their router."""

    cores: int = Field(16, ge=1, le=4096, description="neuromorphic cores")
    neurons_per_core: int = Field(1024, ge=1, le=1 << 16, description="neurons in each core")
    synapses_per_core: int = Field(262144, ge=1, le=1 << 24, description="synapses in each core")
    sources_per_core: int = Field(32768, ge=1, le=1 << 24, description="neurons and inputs that one core listens to")
    spans_per_core: int = Field(4096, ge=1, le=1 << 20, description="runs of shared weights in each core")
    fanout_per_core: int = Field(32768, ge=1, le=1 << 24, description="(neuron, destination) pairs in each core")
    inputs: int = Field(65536, ge=1, le=1 << 24, description="input addresses of the host port")
    input_fanout: int = Field(262144, ge=1, le=1 << 26, description="(input, core) pairs on each lane")
    readouts: int = Field(4096, ge=1, le=1 << 22, description="voltages that the host port can send in a step")
    levels: int = Field(64, ge=1, le=4096, description="feed-forward levels of neurons")
    max_delay: int = Field(31, ge=1, le=4095, description="the longest delay of a synapse, in steps")
    fifo_depth: int = Field(16, ge=1, le=4096, description="packets in each input and output FIFO")
    router_lanes: int = Field(4, ge=1, le=256, description="packets that the router moves in a cycle")
    weight_bits: int = Field(8, ge=2, le=16, description="bits of a synapse's weight")
    state_bits: int = Field(24, ge=12, le=32, description="bits of a neuron's voltage and current")
    decay_bits: int = Field(16, ge=4, le=24, description="fraction bits of a neuron's decay factors")


PRESETS: dict[str, dict[str, object]] = {
    "tiny": {
        "spiking.cores": 4,
        "spiking.neurons_per_core": 32,
        "spiking.synapses_per_core": 2048,
        "spiking.sources_per_core": 512,
        "spiking.spans_per_core": 256,
        "spiking.fanout_per_core": 512,
        "spiking.inputs": 256,
        "spiking.input_fanout": 1024,
        "spiking.readouts": 128,
        "spiking.levels": 16,
        "spiking.max_delay": 15,
        "spiking.fifo_depth": 4,
        "spiking.router_lanes": 1,
    },
    "server": {
        "spiking.cores": 256,
        "spiking.sources_per_core": 131072,
        "spiking.fanout_per_core": 131072,
        "spiking.inputs": 262144,
        "spiking.input_fanout": 4194304,
        "spiking.readouts": 65536,
        "spiking.router_lanes": 16,
    },
}

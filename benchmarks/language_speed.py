"""SmolLM2's cycles on `edge`, what simulating it costs, and what estimating a model of 70 billion weights costs."""

import json
import sys
import tempfile
from pathlib import Path

from measuring import measured

import gridbeat

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = sys.executable, "-m", "gridbeat"
LARGE = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28_672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
    "max_position_embeddings": 8192,
}
TOKENS = 64


def main() -> None:
    for precision, dram_bytes in ("w8a16", 16), ("w4a16", 16), ("w8a16", 64):
        program = gridbeat.compile(
            MODEL, gridbeat.load_chip("edge", {"memory.dram_bytes": dram_bytes}), precision=precision
        )
        prefill, [token] = program.estimate(256, 1).cycles, program.estimate(255, 2).generation.decode_cycles
        print(f"{precision}, dram_bytes {dram_bytes}: prefill of 256 {prefill:,} cycles; position 255 {token:,}")
    generate = *COMMAND, "generate", MODEL, "--prompt", "The capital of France is", "--ignore-eos", "--tokens"
    _, short, long = (measured([*generate, tokens]) for tokens in (1, 1, 1 + TOKENS))  # the first fills the caches
    print(f"one token: {short}; each CPU second more gives {TOKENS / (long.cpu - short.cpu):.1f}: {long}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LARGE))
        print("70B:", measured([*COMMAND, "estimate", folder, "--prompt-tokens", 2048, "--tokens", 256]))


if __name__ == "__main__":
    main()

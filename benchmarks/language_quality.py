"""How near the chip's predictions are to the float model's, on the first tokens of each text, as a Markdown table."""

import sys
from pathlib import Path

import gridbeat

MODELS = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
PRECISIONS = "w8a16", "w8a8", "w4a16"
TOKENS = 1024


def main(*texts: str) -> None:
    print("| model | precision | text | perplexity | in float | KL, nats | same top-1 |\n|---|---|---|--:|--:|--:|--:|")
    for model in MODELS:
        for precision in PRECISIONS:
            program = gridbeat.compile(f"hf:{model}", "edge", precision=precision, context=256)
            for path in map(Path, texts):
                found = program.run(path.read_text(encoding="utf-8"), limit=TOKENS).report.quality
                figures = f"{found.perplexity:.2f} | {found.float_perplexity:.2f} | {found.kl_divergence:.4f}"
                print(
                    f"| {Path(model).name} | `{precision}` | {path.stem} | {figures} | {found.top1_agreement:.1%} |",
                    flush=True,
                )


if __name__ == "__main__":
    main(*sys.argv[1:])

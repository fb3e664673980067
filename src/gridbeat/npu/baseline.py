"""One textbook systolic array whose operands are always ready."""

from gridbeat.errors import InputError

DATAFLOWS = {"os": "output-stationary", "ws": "weight-stationary", "is": "input-stationary"}


def baseline_cycles(dataflow: str, rows: int, cols: int, pixels: int, products: int, filters: int) -> int:
    """Cycles for `pixels` x `filters` outputs of `products` products each. Every fold fills and drains the array."""
    match dataflow:
        case "os":
            down, across, streamed, preload = pixels, filters, products, 0
        case "ws":
            down, across, streamed, preload = products, filters, pixels, rows
        case "is":
            down, across, streamed, preload = products, pixels, filters, rows
        case _:
            raise InputError(f"there is no baseline {dataflow!r}; use one of {', '.join(DATAFLOWS)}")
    folds = -(-down // rows) * -(-across // cols)
    return folds * (preload + rows + cols + streamed - 2)

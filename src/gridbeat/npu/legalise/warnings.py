"""What a report says of where a model's parts run. However large the model, that is a few lines."""

from collections import defaultdict
from collections.abc import Iterable

from gridbeat.npu.frontend.actions import Action, Convolve, Dense, Host, Outline, multiplies
from gridbeat.npu.legalise.passes.partition import inexact_warnings
from gridbeat.npu.legalise.tokens.partition import may_attend
from gridbeat.npu.legalise.tokens.segments import Tokenwise
from gridbeat.options import PRECISIONS, Precision

NAMES_SHOWN = 4
REASONS_SHOWN = 4
ON_HOST = "Run on the host and left out of the cycles and energy"


def about(outline: Outline, in_8_bits: dict[str, str], precision: Precision) -> list[str]:
    """`in_8_bits` says, by node, why a product is not in a wide segment."""
    hosted = [(each.reason, each) for each in outline.actions if isinstance(each, Host) and each.reason]
    narrow = [(in_8_bits[each.node.name], each) for each in outline.actions if multiplies(each) and in_8_bits]
    return [
        *_by_reason(ON_HOST, hosted),
        *_by_reason(f"Run at w8a8 and not {precision}", narrow if PRECISIONS[precision].digits > 1 else []),
        *inexact_warnings(outline),
    ]


def _by_reason(start: str, actions: Iterable[tuple[str, Action]]) -> list[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for reason, action in actions:
        if reason not in names and len(names) >= REASONS_SHOWN:
            reason = ""
        names[reason][f"'{action.node.name}' ({action.node.op})"] = None
    return [
        f"{start}, {f'as {reason}' if reason else 'for other reasons'}: {_listed(list(each))}."
        for reason, each in names.items()
    ]


def _listed(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)


def cure(outline: Outline, precision: Precision) -> str:
    """The precision to try next, where it would change a good part of the model."""
    if PRECISIONS[precision].weight_bits < 8:
        return "Try --precision w8a16, or more calibration samples."
    dense = [action for action in outline.actions if isinstance(action, Dense)]
    gains = may_attend(outline) or any(isinstance(action, Tokenwise) for action in outline.actions)
    gains |= len(dense) > sum(isinstance(action, Convolve) for action in outline.actions)
    return "Try --precision w8a16." if gains and PRECISIONS[precision].digits == 1 else ""


def wide_note(precision: Precision) -> str:
    return (
        f"The layers that work token by token run at {precision}, with a scale for each token. The host, uncounted, "
        "lays their inputs and outputs out as rows of float32."
    )


def calibrated_part(has_fixed_scales: bool, has_4_bits: bool) -> str:
    if has_fixed_scales:
        return "Quantised" if has_4_bits else "The other layers are quantised to int8"
    return "The 4-bit weights are chosen" if has_4_bits else ""

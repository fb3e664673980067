"""Which designs are worth a look."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

OBJECTIVES = ("time_us", "energy_uj", "area_mm2")


def on_front(rows: Sequence[Mapping[str, Any]], objectives: Sequence[str] = OBJECTIVES) -> list[bool]:
    """For each row, that no other is as good in every objective and better in one."""
    costs = np.array([[row[name] for name in objectives] for row in rows], np.float64).reshape(-1, len(objectives))
    best = np.zeros(len(rows), bool)
    front, size = np.empty_like(costs), 0
    for index in np.lexsort(costs.T):  # whatever beats a row comes before it
        cost, rivals = costs[index], front[:size]
        if not ((rivals <= cost).all(1) & (rivals < cost).any(1)).any():
            best[index], front[size], size = True, cost, size + 1
    return best.tolist()

"""What a prior implies, before any reward."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from bayesbandit.diagnostics import predictive, text
from bayesbandit.diagnostics.summary import LEVELS
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DRAWS, MIN_DRAWS, BUDGET = 4000, 100, 10_000_000  # and the numbers in all of them
ARMS = 16  # are picked in each draw, for their rewards and the gaps between them
MEANINGS = {
    "value": "An arm's value",
    "reward": "One reward",
    "gap": "The gap between two arms' values",
    "lead": "The best arm's lead over the second",
}


@dataclass(frozen=True, eq=False)
class PriorCheck:
    """The rewards, values and gaps that a prior expects, for arms picked at random.

    Attributes
    ----------
    draws
        Of "value" and "reward" and, with two arms or more, of "gap" and "lead".
    context
        At which they were drawn, (features,), or None.
    """

    draws: dict[str, np.ndarray] = field(repr=False)
    context: Array | None

    @classmethod
    def of(cls, snapshot: Snapshot, context: Array | None, generator: np.random.Generator) -> Self:
        model, offered = snapshot.require_model(), snapshot.arms.offered

        def repeated(n: int) -> Array | None:
            return None if context is None else np.repeat(context, n, axis=1)

        n = int(np.clip(BUDGET // model.size, MIN_DRAWS, MAX_DRAWS))
        latents = predictive.draw(snapshot.posterior.prior(), n, generator)
        values = model.values(latents, repeated(n))[offered]
        picked = generator.permuted(values, axis=0)[:ARMS]
        draws = {"value": picked.ravel()}
        # One reward of each of many arms, so that arms with their own settings all count.
        arms = generator.permutation(offered)[: predictive.ROWS_AT_ONCE]
        rows = Rows(arms, np.zeros(len(arms)), repeated(len(arms)))
        if (rewards := predictive.replicate(model, latents, rows, generator)) is not None:
            draws["reward"] = generator.permuted(rewards, axis=1)[:, :ARMS].ravel()
        if len(offered) > 1:
            with np.errstate(invalid="ignore"):  # values may be infinite
                draws["gap"] = abs(np.diff(picked, axis=0)).ravel()
                draws["lead"] = np.diff(np.sort(values, axis=0)[-2:], axis=0)[0]
        return cls(draws, None if context is None else context[:, 0])

    @property
    def table(self) -> pd.DataFrame:
        """The median and a central 95% interval of each quantity."""
        levels = list(LEVELS.values())
        rows = {k: np.nanquantile(x, levels, method="nearest") for k, x in self.draws.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=list(LEVELS))

    def plot(self) -> "Figure":
        """Draw the distribution of each quantity."""
        from bayesbandit.diagnostics.plots import implied

        return implied({MEANINGS[name]: x for name, x in self.draws.items()})

    def __repr__(self) -> str:
        lines = ["Under the prior, with a chance of 95%:"]
        for name, row in self.table.iterrows():
            lower, median, upper = text.numbers(*row)
            lines.append(f"  {MEANINGS[name]} is from {lower} to {upper}, typically {median}.")
        if zeros := np.mean(self.draws.get("reward", 1) == 0):
            lines.append(f"{zeros:.1%} of the rewards are 0.")
        if self.context is not None:
            context = np.array2string(np.asarray(self.context), threshold=10)
            lines.append(f"This holds at the context {context}.")
        return "\n".join(lines)

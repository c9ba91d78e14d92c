"""What diagnostics look at."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesbandit.inference.average import NO_POSTERIOR
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support
from bayesbandit.state import State


@dataclass(frozen=True)
class Subject:
    """A live bandit at one moment. `Average` has no model, observed site or support.

    Attributes
    ----------
    prior
        The posterior before any reward.
    observed
        The name of the site with obs=reward.
    labels
        Of all arms by index, removed ones included.
    offered
        The indices of the arms on offer.
    recent
        Gives the most recent rows, oldest first, or None if there are none.
    """

    state: State
    prior: Posterior
    model: Model | None
    observed: str | None
    support: Support | None
    labels: tuple[str | int, ...]
    offered: np.ndarray
    feature_names: tuple[str, ...] | None
    recent: Callable[[], Rows | None]

    @property
    def arms(self) -> list[str | int]:
        """The labels of the arms on offer."""
        return [self.labels[index] for index in self.offered]

    def require_model(self) -> Model:
        """Return the model, or raise for `Average`."""
        if self.model is None:
            raise ValueError(NO_POSTERIOR)
        return self.model

"""Boltzmann exploration."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.policy import RandomPolicy, View
from bayesbandit.policies.settings import positive


class Softmax(RandomPolicy):
    """Choose each arm with a chance in proportion to exp(mean / `temperature`).

    Parameters
    ----------
    temperature
        In the reward's units: an arm that much worse is chosen e times less often.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(), policy=bb.Softmax(1.0))
    >>> bandit.update("b", 1.0)
    >>> bandit.probabilities().round(3).tolist()
    [0.269, 0.731]
    """

    temperature: float = 0.1
    candidates_suffice = True

    def __post_init__(self) -> None:
        self.temperature = positive("temperature", self.temperature)

    def preferences(self, view: View) -> Array:
        return view.relative(view.values.mean) / self.temperature

"""Thompson sampling."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.policy import Policy, View


class Thompson(Policy):
    """Choose each arm with its posterior probability of being the best.

    Each decision takes the highest of one joint draw of the arms' values.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli, policy=bb.Thompson(), seed=0)
    >>> bandit.update(["a", "b"], [10, 90], trials=100)
    >>> bandit.choose()
    'b'
    """

    needs_uncertainty = True
    candidates_suffice = True

    def scores(self, view: View) -> Array:
        return view.values.draw()

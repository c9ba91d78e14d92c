"""The two extremes: only exploring, and only exploiting."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.policy import IndexPolicy, View


class Uniform(IndexPolicy):
    """Choose every arm equally often, whatever has been seen.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.Bandit(4, bb.Average(), policy=bb.Uniform()).probabilities().tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    candidates_suffice = True

    def scores(self, view: View) -> Array:
        return view.xp.zeros(view.count.shape, view.rng.dtype)


class Greedy(IndexPolicy):
    """Choose the arm with the highest mean.

    It explores only as far as the prior, or the `initial` of an `Average`, is optimistic.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bandit = bb.Bandit(["a", "b"], bb.Average(initial=5), policy=bb.Greedy())
    >>> bandit.update("a", 1.0)
    >>> bandit.choose()
    'b'
    """

    candidates_suffice = True

    def scores(self, view: View) -> Array:
        return view.values.mean

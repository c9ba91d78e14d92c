"""Environments for `simulate`. Subclass `bayesbandit.Environment` for one of your own."""

from bayesbandit.numerics.reductions import pick
from bayesbandit.simulation.contextual import Classification, Linear
from bayesbandit.simulation.from_model import FromModel
from bayesbandit.simulation.plain import Bernoulli, Gaussian, Testbed

__all__ = ["Bernoulli", "Classification", "FromModel", "Gaussian", "Linear", "Testbed", "pick"]

"""Arms that are coupled or told apart are never proved separable, and ordinary ones are."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax import lax, nn
from numpyro import deterministic, factor, sample
from numpyro.infer.util import log_density

from bayesbandit.model.building import build
from bayesbandit.model.probe import probe_latents
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import LOG_FACTORS, LOG_LIKELIHOOD, VALUE

N_ARMS = 4
BY_ARM = [{"price": 1.0 + i, "item": np.array([0.5, -1.0, 2.0]) ** i} for i in range(N_ARMS)]
SCALE = np.array([[1.0, 0, 0], [0.5, 2, 0], [-1, 0.3, 1]])


class Given(SimpleNamespace):
    """A model's arguments, and short ways to draw its latents."""

    def normal(self, *shape, loc=0.0, name="w"):
        return sample(name, dist.Normal(loc).expand(shape).to_event(len(shape)))

    def rate(self, loc=0.0):
        with numpyro.plate("arms", self.n):
            return sample("rate", dist.Normal(loc))

    def own(self, *shape):
        return self.normal(self.n, *shape)

    def of(self, distribution):
        return sample("w", distribution)[self.arm]

    def mapped(self, function):
        return function(self.rate())[self.arm]

    def with_factor(self, function):
        rate = self.rate()
        factor("extra", function(rate))
        return rate[self.arm]

    def with_site(self, function):
        rate = self.rate()
        deterministic("extra", function(rate))
        return rate[self.arm]


def model_of(mean):
    def model(arm, n_arms, context, price, item, reward=None):
        given = Given(arm=arm, n=n_arms, context=context, price=price, item=item)
        given.rows, given.segment = jnp.arange(len(arm)), (context[:, 0] > 1).astype(int)
        sample("reward", dist.Normal(mean(given)), obs=reward)

    return model


def scan(step, rows=None, length=None):
    return lax.scan(lambda total, row: (step(total, row),) * 2, 0.0, rows, length)


COUPLED = {
    "mean": lambda m: m.mapped(lambda r: r - r.mean()),
    "sum": lambda m: m.mapped(lambda r: r + r.sum()),
    "sum after the look-up": lambda m: (r := m.rate())[m.arm] + r.sum(),
    "max": lambda m: m.mapped(lambda r: r - r.max()),
    "argmax": lambda m: m.mapped(lambda r: r + r.argmax()),
    "dot": lambda m: m.mapped(lambda r: r * (r @ r)),
    "cumsum": lambda m: m.mapped(jnp.cumsum),
    "roll": lambda m: m.mapped(lambda r: jnp.roll(r, 1)),
    "flip": lambda m: m.mapped(jnp.flip),
    "sort": lambda m: m.mapped(jnp.sort),
    "softmax": lambda m: m.mapped(nn.softmax),
    "arange": lambda m: m.mapped(lambda r: r + jnp.arange(m.n)),
    "1 / n": lambda m: m.mapped(lambda r: r / m.n),
    "len": lambda m: m.mapped(lambda r: r * len(r)),
    "a power of n": lambda m: m.mapped(lambda r: r**m.n),
    "a sum of ones": lambda m: m.mapped(lambda r: r * jnp.ones(m.n).sum()),
    "neighbours": lambda m: m.mapped(lambda r: jnp.concatenate([r[1:], r[:1]])),
    "shifted by padding": lambda m: m.mapped(lambda r: lax.pad(r, 0.0, [(1, -1, 0)])),
    "diff": lambda m: m.mapped(lambda r: jnp.diff(r, prepend=0.0)),
    "convolve": lambda m: m.mapped(lambda r: jnp.convolve(r, jnp.ones(3), "same")),
    "first": lambda m: m.mapped(lambda r: r - r[0]),
    "last": lambda m: m.mapped(lambda r: r - r[-1]),
    "control": lambda m: m.mapped(lambda r: r.at[0].set(0)),
    "permuted": lambda m: m.mapped(lambda r: r[jnp.argsort(m.price)]),
    "by a setting": lambda m: m.rate()[(m.price[m.arm] > 2).astype(int)],
    "mean of a setting": lambda m: m.mapped(lambda r: r * m.price / m.price.mean()),
    "arm - 1": lambda m: m.rate()[m.arm - 1],
    "arm // 2": lambda m: m.rate()[m.arm // 2],
    "arm clipped": lambda m: m.rate()[jnp.minimum(m.arm, 2)],
    "arm in 8 bits": lambda m: m.rate().at[m.arm.astype(np.int8)].get(mode="clip"),
    "arm as a number": lambda m: m.rate()[m.arm] * m.arm,
    "arm == 0": lambda m: jnp.where(m.arm == 0, 0, m.rate()[m.arm]),
    "arm < 1": lambda m: m.rate()[jnp.where(m.arm < 1, 1, m.arm)],
    "one_hot": lambda m: nn.one_hot(m.arm, m.n) @ m.rate(),
    "a fixed table": lambda m: m.rate()[m.arm] + jnp.arange(9.0)[m.arm],
    "a fixed size": lambda m: m.normal(N_ARMS)[m.arm],
    "arm on another axis": lambda m: m.own(9)[m.segment, m.arm],
    "arm on both axes": lambda m: m.own(9)[m.arm, m.arm],
    "two arm axes": lambda m: m.own(m.n)[m.arm].sum(1),
    "pairs": lambda m: m.mapped(lambda r: jnp.tanh(r[:, None] - r).sum(1)),
    "twice the arms": lambda m: m.normal(2 * m.n)[m.arm],
    "reshaped across": lambda m: m.own(2).reshape(2, m.n)[0, m.arm],
    "a sum of half": lambda m: m.with_factor(
        lambda r: jnp.tile(r[:, None], 4).reshape(2, -1).sum(1)[0]
    ),
    "ravelled": lambda m: m.own(2).ravel()[m.arm],
    "cumsum of a matrix": lambda m: m.own(2).cumsum(0)[m.arm, 1],
    "sort of a matrix": lambda m: jnp.sort(m.own(2), 0)[m.arm, 1],
    "a scan over arms": lambda m: m.mapped(lambda r: scan(jnp.add, r)[1]),
    "n steps in a prior": lambda m: m.rate(scan(lambda x, _: x + 1, length=m.n)[0])[m.arm],
    "n in a prior's branch": lambda m: m.rate(
        lax.cond(m.normal() > 0, lambda: 1.0 / m.n, lambda: 0.0)
    )[m.arm],
    "n in a prior's loop": lambda m: m.rate(scan(lambda x, _: x + m.n, length=2)[0])[m.arm],
    "n in a prior": lambda m: m.rate(1 / m.n)[m.arm],
    "arange in a prior": lambda m: m.rate(jnp.arange(m.n) / 2)[m.arm],
    "a sum in a prior": lambda m: m.rate(m.own().sum())[m.arm],
    "a sum in a shared prior": lambda m: (r := m.rate())[m.arm] + m.normal(loc=r.sum()),
    "a squared sum in a factor": lambda m: m.with_factor(lambda r: -(r.sum() ** 2)),
    "a product of sums": lambda m: m.with_factor(lambda r: -r.sum() * r.sum()),
    "a mean in a factor": lambda m: m.with_factor(lambda r: -(r**2).mean()),
    "a rounded sum": lambda m: m.with_factor(lambda r: r.sum().astype(int).astype(float)),
    "a sum as a truth": lambda m: m.with_factor(lambda r: (r > 0).sum().astype(bool).astype(float)),
    "a halved count": lambda m: m.with_factor(lambda r: lax.div((r > 0).sum(), 2).astype(float)),
    "a factor in a hierarchy": lambda m: m.with_factor(lambda r: r.sum() * m.normal()),
    "a site of ranks": lambda m: m.with_site(jnp.argsort),
    "a site against the row's arm": lambda m: m.with_site(lambda r: r - r[m.arm][0]),
    "multivariate": lambda m: m.of(dist.MultivariateNormal(jnp.zeros(m.n), jnp.eye(m.n) + 1)),
    "Dirichlet": lambda m: m.of(dist.Dirichlet(jnp.ones(m.n))),
    "random walk": lambda m: m.of(dist.GaussianRandomWalk(1.0, m.n)),
    "zero sum": lambda m: m.of(dist.ZeroSumNormal(1.0, (m.n,))),
    "ordered": lambda m: m.of(dist.ImproperUniform(dist.constraints.ordered_vector, (), (m.n,))),
}
ORDINARY = {
    "plate": lambda m: m.rate()[m.arm],
    "to_event": lambda m: m.own()[m.arm],
    "expand": lambda m: m.of(dist.Beta(2, 3).expand([m.n])),
    "sample_shape": lambda m: sample("w", dist.Gamma(2, 3), sample_shape=(m.n,))[m.arm],
    "zeros": lambda m: m.of(dist.Normal(jnp.zeros(m.n), jnp.ones(m.n))),
    "truncated": lambda m: m.of(dist.TruncatedNormal(m.price, 1.0, low=0.0)),
    "bounded by a setting": lambda m: m.of(dist.Uniform(0, m.price)),
    "hierarchy": lambda m: m.rate(m.normal())[m.arm],
    "non-centred": lambda m: m.mapped(lambda r: m.normal() + jnp.exp(m.normal(name="s")) * r),
    "w[arm, j]": lambda m: (w := m.own(2))[m.arm, 0] + w[m.arm, 1] * m.context[:, 0],
    "w[:, arm]": lambda m: (m.normal(3, m.n)[:, m.arm] * m.context.T).sum(0),
    "w[j, arm]": lambda m: m.normal(2, m.n)[1, m.arm],
    "w[:, j][arm]": lambda m: m.own(2)[:, -1][m.arm],
    "w[arm, segment]": lambda m: m.own(2)[m.arm, m.segment],
    "w[segment, arm]": lambda m: m.normal(2, m.n)[m.segment, m.arm],
    "w[arm, segment, :]": lambda m: (m.own(2, 3)[m.arm, m.segment] * m.context).sum(1),
    "take": lambda m: jnp.take(m.rate(), m.arm),
    "take rows": lambda m: (jnp.take(m.own(3), m.arm, axis=0) * m.context).sum(1),
    "arm in 32 bits": lambda m: m.rate()[m.arm.astype(np.int32)],
    "vmap": lambda m: jax.vmap(lambda w, i, x: w[i] @ x, (None, 0, 0))(m.own(3), m.arm, m.context),
    "price[arm]": lambda m: m.normal() * jnp.log(m.price[m.arm]),
    "item[arm] @ w": lambda m: m.item[m.arm] @ m.normal(3),
    "(item @ w)[arm]": lambda m: (m.item @ m.normal(3))[m.arm],
    "bilinear": lambda m: ((m.item[m.arm] @ m.normal(3, 3)) * m.context).sum(1),
    "a group of the arm": lambda m: m.normal(2)[(m.price > 2).astype(int)][m.arm],
    "all scores": lambda m: (m.context @ m.own(3).T)[m.rows, m.arm],
    "einsum": lambda m: jnp.einsum("nd,nd->n", m.own(3)[m.arm], m.context),
    "take_along_axis": lambda m: jnp.take_along_axis(m.context @ m.own(3).T, m.arm[:, None], 1)[
        :, 0
    ],
    "softmax within": lambda m: nn.softmax(m.own(3))[m.arm, 0],
    "cumsum within": lambda m: m.own(3).cumsum(1)[m.arm, 2],
    "sort within": lambda m: jnp.sort(m.own(3))[m.arm, 2],
    "set within": lambda m: m.own(3).at[:, 0].set(0)[m.arm].sum(1),
    "stacked": lambda m: jnp.stack([m.rate(), m.price], 1)[m.arm].prod(1),
    "Dirichlet within": lambda m: m.of(dist.Dirichlet(jnp.ones(3)).expand([m.n]))[:, 0],
    "multivariate within": lambda m: m.of(
        dist.MultivariateNormal(jnp.zeros(3), scale_tril=SCALE).expand([m.n])
    ).sum(1),
    "multivariate around": lambda m: m.of(dist.MultivariateNormal(m.item, scale_tril=SCALE))[:, 0],
    "a factor for each": lambda m: m.with_factor(lambda r: -(r**4).sum() / 2),
    "a site for each": lambda m: m.with_site(nn.sigmoid),
    "interp": lambda m: m.rate()[m.arm] + jnp.interp(m.context[:, 0], SCALE[0, ::-1], SCALE[1]),
    "a branch": lambda m: m.mapped(lambda r: lax.cond(m.normal() > 0, jnp.sin, jnp.cos, r)),
}


@pytest.mark.parametrize("name", COUPLED)
def test_coupled_arms_are_not_separable(name):
    assert not build(model_of(COUPLED[name]), {}, BY_ARM, 3).structure.separable


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_arms_are_separable_and_keep_their_density(name):
    function, rng = model_of(ORDINARY[name]), np.random.default_rng(0)
    model = build(function, {}, BY_ARM, 3)
    assert model.structure.separable

    rows = Rows(np.array([3, 0, 1, 2, 3, 1]), rng.normal(size=6), rng.uniform(0, 2, (3, 6)))
    latents = {site: x[..., :1] for site, x in probe_latents(model).items()}
    likelihood, value = model.at_rows((LOG_LIKELIHOOD, VALUE), latents, rows)
    total = likelihood.sum()
    for site in latents:
        total += model.of_sites("log_prior", [site], latents)[site].sum()
    total += model.evaluate((LOG_FACTORS,), latents)[0].sum()

    def whole(values):
        settings = (jnp.array([own[key] for own in BY_ARM]) for key in ("price", "item"))
        arguments = jnp.asarray(rows.arm), N_ARMS, rows.context.T, *settings, rows.reward
        density, trace = log_density(function, arguments, {}, values)
        return density, trace["reward"]["fn"].mean

    with jax.enable_x64(True):
        run = jax.jit(whole, compiler_options={"xla_backend_optimization_level": 0})
        density, mean = run({site: x[..., 0] for site, x in model.spelled(latents).items()})
    np.testing.assert_allclose(total, float(density), 1e-10)
    np.testing.assert_allclose(value[:, 0], np.asarray(mean), 1e-10)

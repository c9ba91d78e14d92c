"""What users write in models, as functions of seeded inputs that their arguments name."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax, nn
from jax.scipy import linalg, special

from bayesbandit.tracing.graph import record

ARMS, LANES = 2, 3
TABLE = np.array([0.5, -1.5, 2.0, 4.0])
ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1.0, -1.0]


def _covariance(rng):
    root = rng.normal(size=(3, 3))
    return root @ root.T + np.eye(3)


INPUTS = {
    **dict.fromkeys("st", lambda rng: rng.normal(size=())),
    **dict.fromkeys("xy", lambda rng: rng.normal(size=4)),
    **dict.fromkeys("pq", lambda rng: rng.uniform(0.5, 3, 4)),  # positive
    "u": lambda rng: rng.uniform(0.05, 0.95, 4),
    "v": lambda rng: rng.normal(size=3),
    "m": lambda rng: rng.normal(size=(3, 4)),
    "cube": lambda rng: rng.normal(size=(2, 3, 4)),
    "cov": _covariance,
    "square": lambda rng: rng.normal(size=(3, 3)) + 3 * np.eye(3)[::-1],
    **dict.fromkeys("ij", lambda rng: rng.integers(0, 3, ())),
    **dict.fromkeys(("codes", "counts"), lambda rng: rng.integers(0, 3, 4)),
    "far": lambda rng: rng.integers(-7, 8, ()),  # often out of range
    **dict.fromkeys("kn", lambda rng: rng.integers(-7, 8, 12)),
    **dict.fromkeys("ab", lambda rng: rng.random(4) < 0.5),
    **dict.fromkeys(("odd", "other"), lambda rng: rng.permutation(ODD)),
}


def results_of(function):
    return lambda *arrays: [jnp.asarray(x) for x in jax.tree.leaves(function(*arrays))]


def graph_of(function, *examples):
    """Record a function whose inputs are like `examples`, and are named by their places."""
    shapes = {i: jax.ShapeDtypeStruct(x.shape, x.dtype) for i, x in enumerate(examples)}
    with jax.enable_x64(True):
        return record(lambda given: dict(enumerate(results_of(function)(*given.values()))), shapes)


def inputs_of(function):
    """Draw each argument for every arm and lane, and round it to what float32 can hold."""
    rng, arrays = np.random.default_rng(0), []
    for name in inspect.signature(function).parameters:
        x = np.stack([INPUTS[name](rng) for _ in range(ARMS * LANES)], -1)
        x = x.astype(np.float32).astype(float) if x.dtype == float else x
        arrays.append(x.reshape(*x.shape[:-1], ARMS, LANES))
    return arrays


def each(*functions):
    return lambda x: [function(x) for function in functions]


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (straight_through(*primals), 3 * tangents[0]))

EXPRESSIONS = {
    "arithmetic": lambda x, p, s: (x + s, x - p, x * p, x / p, -x, x % p, x // p, abs(x), p**x),
    "powers": lambda x, k, p, codes: (x**2, x**-3, x**0, k**3, p**codes, 2.0**x, jnp.square(x)),
    "powers of integers": lambda codes, counts: (codes**counts, 2**counts, codes << counts),
    "roots and logs": lambda p: each(
        jnp.sqrt, jnp.cbrt, lax.rsqrt, jnp.log, jnp.log1p, jnp.log2, jnp.log10, jnp.exp2, jnp.expm1
    )(p),
    "angles": lambda u, x: (
        each(jnp.sin, jnp.cos, jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinc)(u),
        each(jnp.sinh, jnp.cosh, jnp.tanh, jnp.arcsinh, jnp.arctanh)(u),
        (jnp.arccosh(1 + u), jnp.arctan2(x, u), jnp.hypot(x, u)),
    ),
    "integer division": lambda k, n: (k // n, k % n, lax.div(k, n), lax.rem(k, n), k // -3, k / 2),
    "comparisons": lambda odd, other: [
        compare(odd, other) for compare in (lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne)
    ],
    "booleans": lambda a, b, x: (a & b, a | b, a ^ b, ~a, a + b, a * b, a * x, a.sum(), a @ b),
    "any and all": lambda a: (a.any(), a.all(), a.max(), a.argmax(), a.cumsum(), a.mean()),
    "not finite": lambda odd, other: (
        each(jnp.isfinite, jnp.isnan, jnp.isinf, jnp.sign, jnp.exp, jnp.log, jnp.sqrt)(odd),
        each(nn.sigmoid, nn.softplus, nn.relu, jnp.max, jnp.argmax, jnp.argmin, jnp.nansum)(odd),
        (jnp.maximum(odd, other), jnp.fmin(odd, other), odd / other, odd % other, odd**other),
        (jnp.logaddexp(odd, other), special.xlogy(odd, other), jnp.copysign(2.0, odd)),
        (lax.cummax(odd), jnp.clip(odd, -1, 1), jnp.nan_to_num(odd, posinf=9, neginf=-9)),
    ),
    "special at the edges": lambda odd: each(
        special.gammaln, special.erfinv, special.logit, special.ndtr, special.i0e
    )(odd),
    "rounding": lambda odd: each(jnp.round, lax.round, jnp.floor, jnp.ceil, jnp.trunc)(odd),
    "casts": lambda odd, k, x: (
        (odd.astype(np.int32), odd.astype(bool), odd.astype(np.uint8), (5 * x).astype(int)),
        (k.astype(float), k.astype(bool), x.astype(np.float32), odd.astype(int) > 0),
    ),
    "where": lambda x, y, a, i: (
        (jnp.where(a, x, 0), jnp.where(x > 0, 1, 2), jnp.select([x > 1, x > 0], [x, y], 7.0)),
        (lax.select_n(i.astype(np.int32), x, y, -x), lax.clamp(-0.5, x, 0.5), jnp.clip(x, y, 1)),
    ),
    "slices": lambda m: (m[0], m[-1, 1:], m[:, ::2], m[::-1], m[None, ..., 2], m[2:, 3:0:-2]),
    "one index": lambda m, i, j: (m[i], m[i, j], m[:, j], m[i, 1:3], m[..., j, None], m[-1 - i]),
    "arrays of indices": lambda m, cube, codes, counts, i: (
        (m[codes], m[codes, counts], m[:, codes], m[codes[:, None], counts], m[i, codes]),
        (cube[:, codes, counts], cube[codes % 2, :, counts], cube[1, codes, ::2]),
        (m[np.array([2, 0])], m[np.array([True, False, True])], jnp.asarray(TABLE)[codes]),
        (m[codes.astype(np.uint8)], m[codes.astype(np.uint64)], m[:1][np.zeros(1, int)]),
    ),
    "out of range": lambda x, m, far, k, a: (
        (x[far], m[far, 1], x[k], m[k, -k], jnp.take(x, k), jnp.take(a, k)),
        [jnp.take(m, k, axis=1, mode=mode) for mode in ("clip", "wrap", "fill")],
        (x.at[k].get(mode="fill", fill_value=7), jnp.take(k[:3], k) < -99),
    ),
    "take_along_axis": lambda m, codes, k: (
        jnp.take_along_axis(m, codes[None], 0),
        jnp.take_along_axis(m, k.reshape(3, 4), 1),
        jax.vmap(lambda row, i: row[i])(m, codes[:3]),
    ),
    "windows": lambda m, v, far, i: (
        lax.dynamic_slice(m, (far, i), (2, 2)),
        lax.dynamic_update_slice(m, v[None], (i, far)),
    ),
    "updates": lambda x, y, m, s, i, codes: (
        (x.at[i].set(s), x.at[1:3].set(0), m.at[i].set(x), m.at[:, i].add(s), x.at[codes].add(y)),
        (x.at[codes].min(y), x.at[codes].max(y), x.at[i].multiply(s), x.at[codes].subtract(y)),
        (
            m.at[codes, codes].add(y),
            jax.ops.segment_sum(x, codes, 3),
            jnp.bincount(codes, length=3),
        ),
        jax.vmap(lambda row, j: row.at[j].set(s))(m, codes[:3]),
    ),
    "updates out of range": lambda x, far, k: (
        (x.at[far].set(9), x.at[k].add(1), x.at[k].add(1, mode="clip")),
    ),
    "reductions": lambda cube, k: (
        (cube.sum((0, 2)), cube.prod(1), cube.max(-1), cube.min(), cube.std(0), cube.argmin(1)),
        (k.sum(), k.max(), k.mean(), cube[:0].sum(0), cube[:0].max(0, initial=-1)),
    ),
    "running": lambda m, k: (
        (m.cumsum(1), m.cumprod(0), lax.cumsum(m, 1, reverse=True), lax.cummin(m, 1), k.cumsum()),
        (lax.cumlogsumexp(m, 1), jnp.diff(m), jnp.trapezoid(m)),
    ),
    "sorting": lambda m, k, n, odd: (
        (jnp.sort(m, 0), jnp.argsort(m), jnp.argsort(k), jnp.argsort(k, descending=True)),
        (jnp.sort(odd), jnp.argsort(odd), jnp.lexsort((k, n)), lax.top_k(k, 5), lax.top_k(m, 2)),
        (jnp.median(m, 1), jnp.quantile(m, 0.3)),
    ),
    "searching": lambda x, y, odd, codes: (
        (jnp.searchsorted(jnp.sort(y), x), jnp.searchsorted(np.sort(TABLE), odd, side="right")),
        (jnp.interp(x, np.sort(TABLE), y), jnp.digitize(x, np.sort(TABLE)), jnp.isin(codes, 1)),
    ),
    "products": lambda m, x, v, cube, codes: (
        (m @ x, v @ m, m @ m.T, x @ x, cube @ x, jnp.outer(v, x), jnp.kron(m, v), codes @ codes),
        (jnp.einsum("bij,bkj->bik", cube, cube), jnp.einsum("ij,bij->jb", m, cube), m @ codes),
        (jnp.tensordot(cube, m, 2), jnp.trace(m), jnp.cross(v, m[:, 0]), jnp.polyval(v, x)),
    ),
    "joining": lambda x, y, m: (
        (jnp.stack([x, y, TABLE], 1), jnp.concatenate([m, x[None]]), jnp.append(x, 1.0)),
        (jnp.array([x[0], 1, y[1]]), jnp.split(x, [1]), jnp.unstack(m, axis=1), jnp.copy(x)),
    ),
    "moving": lambda x, m, cube, far: (
        (jnp.roll(x, 1), jnp.roll(x, far), jnp.flip(m), jnp.tile(m, (2, 1)), jnp.repeat(m, 2, 1)),
        (jnp.repeat(x, np.array([1, 0, 2, 1])), cube.reshape(4, -1), cube.transpose(2, 0, 1)),
        (lax.reshape(m, (12,), (1, 0)), m.ravel("F"), jnp.broadcast_to(x, (2, 4))),
        (jnp.diag(x), jnp.diag(m, 1), jnp.tril(m), jnp.triu(m, 1), jnp.eye(300)[:4, :4] * x),
    ),
    "padding": lambda m, s: (
        (jnp.pad(m, 1), jnp.pad(m, (0, 2), constant_values=s), jnp.pad(m, 2, "reflect")),
        (lax.pad(m, s, [(1, 0, 1), (0, 2, 0)]), lax.pad(m, s, [(-1, 2, 1), (1, -2, 0)])),
    ),
    "networks": lambda m, k: (
        each(nn.softmax, nn.log_softmax, special.logsumexp, nn.softplus, nn.log_sigmoid)(m),
        each(nn.relu, nn.gelu, nn.elu, nn.silu, nn.standardize)(m),
        nn.one_hot(k, 3),
    ),
    "kinks": lambda x: each(nn.softplus, nn.relu, lambda z: special.xlogy(0.0, z))(
        x - lax.stop_gradient(x)
    ),
    "own derivative": lambda x: straight_through(x) * x,
    "gamma functions": lambda p, q, u: (
        (special.gammaln(p), special.digamma(p), special.betaln(p, q), special.betaln(p[0], q)),
        (special.gammainc(2.0, q), special.gammaincc(2.0, q), special.betainc(2.0, 3.0, u)),
        (special.polygamma(1, p), special.gamma(p), special.multigammaln(p + 1, 2)),
    ),
    "zeta": lambda p: lax.zeta(2.0, lax.stop_gradient(p)),
    "normal functions": lambda x, u: (
        each(special.erf, special.erfc, special.erfcx, special.ndtr, special.log_ndtr)(x),
        each(special.erfinv, special.ndtri, special.logit, special.entr, special.i1e)(u),
    ),
    "far tails": lambda p: (special.log_ndtr(-14 - p), special.erfcx(10 + p)),
    "triangles": lambda cov, m, square: (
        (jnp.linalg.cholesky(cov), linalg.cho_solve((jnp.linalg.cholesky(cov), True), m)),
        [
            lax.linalg.triangular_solve(
                cov, square, left_side=left, lower=lower, transpose_a=turned, unit_diagonal=unit
            )
            for left, lower, turned, unit in np.array(list(np.ndindex(2, 2, 2, 2)), bool).tolist()
        ],
    ),
    "matrices at fault": lambda cov, s: (
        jnp.linalg.cholesky(jnp.stack([cov, s * cov])),
        jnp.linalg.eigvalsh(jnp.stack([cov, jnp.sqrt(s) * cov])),
    ),
    "solving": lambda square, v, m: (
        (jnp.linalg.solve(square, v), jnp.linalg.inv(square), jnp.linalg.slogdet(square)),
        (jnp.linalg.det(m.T @ m + jnp.eye(4)), linalg.lu_factor(m)),
    ),
    "norms": lambda x, m, cov: (
        (jnp.linalg.norm(x), jnp.linalg.norm(m, 1, 0), jnp.linalg.norm(x, np.inf)),
        jnp.linalg.eigvalsh(cov),
    ),
    "branches": lambda s, x, y, far: (
        lax.cond(s > 0, lambda: (x * s, 1), lambda: (y, 2)),
        lax.switch(far, [jnp.sin, jnp.cos, lambda z: z * TABLE], x),
        jnp.piecewise(x, [x < 0], [jnp.exp, 1.0]),
    ),
    "scans": lambda x, m, s: (
        lax.scan(lambda total, z: (total * s + z, (total, z)), 0.0, x),
        lax.scan(lambda total, row: (total + row * x, total.sum()), x, m, reverse=True),
        lax.fori_loop(0, 4, lambda i, total: total / 2 + x[i], s),
    ),
    "while": lambda codes, i, j: lax.fori_loop(0, i, lambda step, total: total + codes[step], j),
    "calls": lambda x: (jax.jit(lambda z: z * TABLE)(x), jax.checkpoint(jnp.sin)(x)),
    "gradients": lambda x, codes, u: jax.grad(
        lambda z: (z[codes] * jnp.tanh(z) * z[1:].sum() + jnp.arcsin(u * nn.sigmoid(z))).sum()
    )(x),
    "bits": lambda x, codes: (jnp.ldexp(x, codes), jnp.frexp(x), jnp.signbit(x)),
    "neighbours": lambda x: jnp.nextafter(lax.stop_gradient(x), 9.0) > x,
}

DENSITIES = {
    "Normal": lambda x, p, y: dist.Normal(x, p).log_prob(y),
    "LogNormal": lambda x, p, q: dist.LogNormal(x, p).log_prob(q),
    "HalfNormal": lambda p, q: dist.HalfNormal(p).log_prob(q),
    "TruncatedNormal": lambda x, p, q: dist.TruncatedNormal(x, p, low=0.0).log_prob(q),
    "TruncatedNormal twice": lambda x, p, u: dist.TruncatedNormal(x, p, low=0, high=1).log_prob(u),
    "TruncatedCauchy": lambda x, p, u: dist.TruncatedCauchy(x, p, high=1.0).log_prob(u),
    "StudentT": lambda q, x, p, y: dist.StudentT(q, x, p).log_prob(y),
    "HalfCauchy": lambda p, q: dist.HalfCauchy(p).log_prob(q),
    "Laplace": lambda x, p, y: dist.Laplace(x, p).log_prob(y),
    "Logistic": lambda x, p, y: dist.Logistic(x, p).log_prob(y),
    "Gumbel": lambda x, p, y: dist.Gumbel(x, p).log_prob(y),
    "Uniform": lambda p, u: dist.Uniform(0, 1 + p).log_prob(u),
    "Beta": lambda p, q, u: dist.Beta(p, q).log_prob(u),
    "Kumaraswamy": lambda p, q, u: dist.Kumaraswamy(p, q).log_prob(u),
    "Gamma": lambda p, q, u: dist.Gamma(p, q).log_prob(u),
    "InverseGamma": lambda p, q, u: dist.InverseGamma(p, q).log_prob(u),
    "Exponential": lambda p, q: dist.Exponential(p).log_prob(q),
    "Weibull": lambda p, q, u: dist.Weibull(p, q).log_prob(u),
    "Pareto": lambda u, p, q: dist.Pareto(u, p).log_prob(1 + q),
    "VonMises": lambda x, p, u: dist.VonMises(x, p).log_prob(u),
    "Bernoulli": lambda u, a: dist.Bernoulli(u).log_prob(a.astype(int)),
    "Bernoulli certain": lambda a: dist.Bernoulli(1.0 * a).log_prob(a.astype(int)),
    "Bernoulli logits": lambda x, a: dist.Bernoulli(logits=x).log_prob(a.astype(int)),
    "Binomial": lambda u, counts: dist.Binomial(5, u).log_prob(counts),
    "Binomial logits": lambda x, counts: dist.Binomial(5, logits=x).log_prob(counts),
    "BetaBinomial": lambda p, q, counts: dist.BetaBinomial(p, q, 5).log_prob(counts),
    "Poisson": lambda p, counts: dist.Poisson(p).log_prob(counts),
    "Geometric": lambda u, counts: dist.Geometric(u).log_prob(counts),
    "NegativeBinomial2": lambda p, q, counts: dist.NegativeBinomial2(p, q).log_prob(counts),
    "ZeroInflatedPoisson": lambda u, p, counts: dist.ZeroInflatedPoisson(u, p).log_prob(counts),
    "HurdleLogNormal": lambda u, x, p, a: dist.HurdleLogNormal(u, x, p).log_prob(a * p),
    "Categorical": lambda m, i: dist.Categorical(nn.softmax(m)).log_prob(i),
    "Categorical logits": lambda x, codes: dist.Categorical(logits=x).log_prob(codes),
    "OrderedLogistic": lambda s, p, i: dist.OrderedLogistic(s, p.cumsum() - 3).log_prob(i),
    "Multinomial": lambda x, counts: dist.Multinomial(counts.sum(), logits=x).log_prob(counts),
    "Dirichlet": lambda p, x: dist.Dirichlet(p).log_prob(nn.softmax(x)),
    "MultivariateNormal": lambda v, cov, m: dist.MultivariateNormal(v, cov).log_prob(m.T),
    "by precision": lambda v, cov: dist.MultivariateNormal(precision_matrix=cov).log_prob(v),
    "LKJCholesky": lambda v, p: dist.LKJCholesky(3, p[0]).log_prob(
        dist.biject_to(dist.constraints.corr_cholesky)(v)
    ),
    "Wishart": lambda cov: dist.Wishart(5.0, jnp.eye(3)).log_prob(cov),
    "GaussianRandomWalk": lambda p, x: dist.GaussianRandomWalk(p[0], 4).log_prob(x),
    "Mixture": lambda u, x, s: dist.MixtureSameFamily(
        dist.Categorical(u / u.sum()), dist.Normal(x)
    ).log_prob(s),
    "simplex": lambda v: dist.biject_to(dist.constraints.simplex)(v),
    "ordered": lambda v: dist.biject_to(dist.constraints.ordered_vector)(v),
}

"""A tape against PyTensor's own evaluation of the same graph, which has no rewrites."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pymc_hidden_ising.distributions.graph_tools import quick_function
from pymc_hidden_ising.tape.linker import TAPE, TapeLinker
from pymc_hidden_ising.tape.recorder import SMALL

#: Each keeps the shape of a matrix with at least two rows and columns.
STEPS = [
    lambda a, b: a + b[::-1],
    lambda a, b: a * b.mean(axis=0),
    lambda a, b: a / (1 + b**2),
    lambda a, b: pt.where(a > b, a, pt.exp(-abs(b))),
    lambda a, b: pt.sigmoid(a) - pt.softplus(b),
    lambda a, b: pt.gammaln(1 + abs(a)) + pt.log1p(b * b),
    lambda a, b: pt.log1mexp(-0.1 - abs(a)) * pt.erf(b),
    lambda a, b: pt.clip(a, -0.5, 0.7) + pt.minimum(a, b),
    lambda a, b: a.cumsum(axis=1) / 9 - b.max(axis=1, keepdims=True),
    lambda a, b: a - pt.logsumexp(b, axis=0),
    lambda a, b: a[0].set(b[1]),
    lambda a, b: a[[0, 1, 0]].inc(b[[1, 1, 0]]),
    lambda a, b: a[:, [1, 0]].inc(b[:, :2]),
    lambda a, b: pt.concatenate([a[1:], b[:1]]),
    lambda a, b: a.T.reshape(a.shape) - b,
    lambda a, b: pt.tanh(a @ b.T) @ a / 9,
    lambda a, b: a[pt.argsort(b[:, 0])],
    lambda a, b: a * (b > 0).sum(axis=1, keepdims=True) / 9,
    lambda a, b: a + ((3 * b).astype("int64") // 2),
    lambda a, b: a * ((a < 0) | ~(b <= 1)).any(axis=0),
    lambda a, b: pt.linalg.solve_triangular(
        pt.linalg.cholesky(b @ b.T + pt.eye(b.shape[0])), a, lower=True
    ),
]


def plain(inputs, outputs):
    return pytensor.function(inputs, outputs, mode=pytensor.Mode("py", None))


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=1, max_size=5),
    st.sampled_from([(2, 2), (3, 5), (4, SMALL // 4), (5, SMALL)]),
)
def test_random_graphs_and_their_gradients_replay_on_other_values(steps, shape):
    inputs, rng = [pt.dmatrix(), pt.dmatrix()], np.random.default_rng(0)
    found = [inputs[0] - inputs[1] / 3, inputs[1]]
    for step, earlier in steps:
        found.append(step(found[-1], found[earlier % (len(found) - 1)]))
    cost = pt.sin(found[-1]).sum() + found[0].sum()
    outputs = [found[-1], *pt.grad(cost, inputs)]
    tape, reference = pytensor.function(inputs, outputs, mode=TAPE), plain(inputs, outputs)
    points = [rng.normal(size=(2, *own)) for own in (shape, shape, (3, 2), shape)]
    # Results are compared last, so that a later call must leave an earlier one's unchanged.
    for point, results in [(point, tape(*point)) for point in points]:
        for result, right in zip(results, reference(*point), strict=True):
            np.testing.assert_allclose(result, right, rtol=1e-7, atol=1e-8)


def covariance(name):
    return pm.LKJCholeskyCov(name, n=3, eta=2, sd_dist=pm.HalfNormal.dist())[0]


MODELS = {
    "covariance": lambda x: pm.MvNormal(
        "x", pm.Normal("m", shape=3), chol=covariance("c"), observed=x
    ),
    "student": lambda x: pm.MvStudentT(
        "x", pm.Gamma("nu", 2, 0.1), mu=0, chol=covariance("c"), observed=x
    ),
    "ordered": lambda x: pm.Normal(
        "x",
        pm.Normal("m", shape=3, transform=pm.distributions.transforms.ordered, initval=[0, 1, 2]),
        observed=x,
    ),
    "simplex": lambda x: pm.NormalMixture(
        "x", pm.Dirichlet("w", np.ones(2)), pm.ZeroSumNormal("m", shape=2), observed=x
    ),
    "truncated": lambda x: pm.TruncatedNormal("x", pm.Uniform("m", -1, 2), 1, lower=-9, observed=x),
    "counts": lambda x: pm.ZeroInflatedNegativeBinomial(
        "x",
        pm.Beta("p", 2, 2),
        pm.Exponential("m", 1),
        pm.LogNormal("a"),
        observed=abs(2 * x).astype(int),
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("n", [4, SMALL])
def test_a_models_density_and_gradient(name, n, rng):
    with pm.Model() as model:
        MODELS[name](rng.normal(size=(n, 3)))
    outputs, shapes = [model.logp(), model.dlogp()], model.eval_rv_shapes()
    tape = pm.pytensorf.compile(model.value_vars, outputs, mode=TAPE)
    reference = pm.pytensorf.compile(model.value_vars, outputs, mode="FAST_COMPILE")
    for _ in range(3):
        point = [rng.normal(0, 0.5, shapes[value.name]) for value in model.value_vars]
        for result, right in zip(tape(*point), reference(*point), strict=True):
            np.testing.assert_allclose(result, right, rtol=1e-8)


def test_what_was_valid_when_recorded_may_be_impossible_later():
    scale = pt.dscalar()
    cov = pt.stack([[1.0, scale], [scale, 1.0]])
    logps = [pm.logp(pm.Normal.dist(0, scale), 1), pm.logp(pm.MvNormal.dist(0, cov), np.ones(2))]
    function = quick_function(None, [scale], logps)
    assert np.isfinite(function(0.5)).all()
    assert function(-2.0) == [-np.inf, -np.inf]


def test_shared_variables_and_shapes_that_depend_on_values_are_read_at_each_call():
    data, count = pytensor.shared(np.ones(3)), pt.lscalar()
    function = pytensor.function([count], pt.arange(count).sum() * data, mode=TAPE)
    assert function(3).tolist() == [3, 3, 3]
    data.set_value(np.array([1.0, 2.0]))
    assert function(4).tolist() == [6, 12]
    assert function(5).tolist() == [10, 20]


def test_only_a_graph_that_would_loop_in_python_is_compiled():
    x = pt.dvector()
    assert isinstance(quick_function(None, [x], [pt.exp(x)]).maker.linker, TapeLinker)
    masked = quick_function(None, [x], [x[x > 0].sum()])
    assert not isinstance(masked.maker.linker, TapeLinker)
    assert masked(np.array([1.0, -2, 3])) == [4]

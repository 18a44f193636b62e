"""A twin as a PyMC model, written as a user would."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_hidden_ising as pmhi
from benchmarks.twin_model import BASE_SIZE, STUDENT_NU, UNKNOWN


def _prior(parameter, constant):
    name, shape, scale = parameter.name, parameter.shape, constant(parameter.scale)
    match parameter.prior:
        case "normal":
            return pm.Normal(name, constant(parameter.centre), scale, shape=shape)
        case "ordered":
            start = parameter.scale * np.linspace(-0.5, 0.5, parameter.size)
            ordered = pm.distributions.transforms.ordered
            return pm.Normal(name, 0, scale, shape=shape, transform=ordered, initval=start)
        case "zerosum":
            return pm.ZeroSumNormal(name, scale, shape=shape)
        case "lognormal":
            return pm.LogNormal(name, constant(parameter.centre), scale, shape=shape)
        case "halfnormal":
            return pm.HalfNormal(name, scale, shape=shape)
        case "uniform":
            return pm.Uniform(name, 0, scale, shape=shape)


def _emission(family, location, sigma, size):
    """A distribution and its arguments. `size` is None where it is 1 at every node."""
    if size is not None and family in ("normal", "student"):
        sigma = sigma / pt.sqrt(size)
    match family:
        case "normal":
            return pm.Normal, {"mu": location, "sigma": sigma}
        case "student":
            return pm.StudentT, {"nu": STUDENT_NU, "mu": location, "sigma": sigma}
        case "poisson":
            return pm.Poisson, {"mu": size * pt.exp(location)}
        case "binomial":
            return pm.Binomial, {"n": size, "logit_p": location}
        case "gamma":
            return pm.Gamma, {"alpha": size, "beta": size * pt.exp(-location)}


def _size(layer, constant, rows=slice(None)):
    sizes = BASE_SIZE.get(layer.family, 1) * layer.precision[rows, 0]
    if np.ptp(sizes):
        return constant(sizes)
    return sizes[0] if layer.family in BASE_SIZE else None


def _known_labels(layer):
    if (layer.known == UNKNOWN).all():
        return None
    labels = 2 * layer.known - 1 if layer.is_ising else layer.known
    return labels if layer.form == "observed" else np.where(layer.known == UNKNOWN, np.nan, labels)


def _add_hidden(layer, values, constant, prior):
    has_features, size, sigma = len(layer.loading) > 1, _size(layer, constant), values["sigma"]
    data = constant(layer.data if has_features else layer.data[:, 0])
    options = prior | {"labels": _known_labels(layer), "observed": data}
    loading = layer.loading if has_features else 1.0
    if has_features and size is not None:
        size = size[:, None]
    is_paper_model = layer.is_ising and (layer.family, layer.locations_from) == ("normal", "theta")
    if is_paper_model and sigma.ndim == 0:
        arguments = _emission("normal", values["theta"] * loading, sigma, size)[1]
        pmhi.HiddenIsingNormal(
            layer.name, theta=arguments["mu"], sigma=arguments["sigma"], **options
        )
        return
    locations = layer.locations(values)
    if size is None and not has_features:  # one distribution, whose last axis is the state
        family, arguments = _emission(layer.family, locations, sigma, size)
        components = family.dist(**arguments)
    else:
        components = []
        for state in range(layer.n_states):
            spread = sigma[state] if sigma.ndim else sigma
            family, arguments = _emission(layer.family, locations[state] * loading, spread, size)
            components.append(family.dist(**arguments))
    hidden = pmhi.HiddenIsing if layer.is_ising else pmhi.HiddenPotts
    hidden(layer.name, comp_dists=components, **options)


def _add_variable(layer, values, constant, prior):
    options = prior | {"observed": _known_labels(layer)}
    if layer.is_ising:
        labels = pmhi.Ising(layer.name, **options)
    else:
        labels = pmhi.Potts(layer.name, n_states=layer.n_states, **options)
    if layer.form == "observed":
        return
    rows = np.flatnonzero(~np.isnan(layer.data[:, 0]))
    if len(rows) < len(layer.data):
        labels = labels[rows]
    states, sigma = (labels + 1) // 2 if layer.is_ising else labels, values["sigma"]
    if layer.is_ising and layer.locations_from == "theta":
        location = values["theta"] * labels
    else:
        location = pt.as_tensor(layer.locations(values))[states]
    sigma = pt.as_tensor(sigma)[states] if sigma.ndim else sigma
    family, arguments = _emission(layer.family, location, sigma, _size(layer, constant, rows))
    data = layer.data[rows, 0].astype(int if layer.family in ("poisson", "binomial") else float)
    family(f"{layer.name}_data", **arguments, observed=constant(data))


def build_model(twin, narrow=False):
    """With `narrow`, the model has no faint edges and asks for the exact solver."""
    with pm.Model() as model:

        def constant(value):
            value = np.asarray(value)
            if not twin.uses_containers:
                return value
            name = f"constant_{len(model.data_vars)}"
            container = pm.Data(name, np.nan_to_num(value, nan=1.0))
            pm.set_data({name: value})  # the only way in for NaN
            return container

        values = {parameter.name: _prior(parameter, constant) for parameter in twin.parameters}
        values |= {name: constant(v) for name, v in twin.truth.items() if name not in values}
        for layer in twin.layers:
            couplings = layer.narrow if narrow else layer.couplings
            is_single = len(couplings) == 1
            prior = {
                "coupling": couplings[0] if is_single else couplings,
                "beta": values["beta"] if is_single else layer.betas(values),
                "field": layer.field(values, constant),
                "solver": "exact" if narrow else "auto",
            }
            (_add_hidden if layer.form == "hidden" else _add_variable)(
                layer, values, constant, prior
            )
    return model

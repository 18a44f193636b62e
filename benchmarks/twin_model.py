"""What a twin is: a model, told in terms that NumPy and PyTensor can both evaluate.

`values` maps the name of each quantity, known or not, to its value. An *order* renumbers the
states: new state k is old state `order[k]`.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import helmert
from scipy.special import ndtr, ndtri

SIGNS = np.array([-1.0, 1.0])
UNKNOWN = -1  # in an array of known states
STUDENT_NU = 4.0
#: A node's exposure, number of trials or shape, at precision 1.
BASE_SIZE = {"poisson": 4.0, "binomial": 16.0, "gamma": 4.0}


@dataclass(frozen=True)
class Parameter:
    """An unknown, as a function of free coordinates whose prior is standard normal."""

    name: str
    prior: str  # normal, ordered, zerosum, lognormal, halfnormal or uniform (from 0 to `scale`)
    scale: float
    centre: float | np.ndarray = 0.0
    shape: tuple = ()
    follows: str | None = None  # what a renumbering does: permutes its "states" or flips its "sign"

    @cached_property
    def size(self):
        return int(np.prod(self.shape))

    @cached_property
    def n_free(self):
        return self.size - (self.prior == "zerosum")

    def value(self, free):
        match self.prior:
            case "normal":
                return self.centre + self.scale * free
            case "ordered":
                return np.sort(self.centre + self.scale * free, axis=-1)
            case "zerosum":
                return self.scale * free @ helmert(self.size)
            case "lognormal":
                return np.exp(self.centre + self.scale * free)
            case "halfnormal":
                return -self.scale * ndtri(ndtr(-free) / 2)
            case "uniform":
                return self.scale * ndtr(free)

    def free(self, value):
        match self.prior:
            case "normal" | "ordered":
                return (value - self.centre) / self.scale
            case "zerosum":
                return value @ helmert(self.size).T / self.scale
            case "lognormal":
                return (np.log(value) - self.centre) / self.scale
            case "halfnormal":
                return -ndtri(2 * ndtr(-abs(value) / self.scale))
            case "uniform":
                return ndtri(np.minimum(value / self.scale, 1))


@dataclass
class Layer:
    """One set of labels, with its data."""

    name: str
    form: str  # a "hidden" distribution, a label "variable", or "observed" labels with no data
    is_ising: bool
    n_states: int
    couplings: list  # what the sampler gets
    narrow: list  # the same without faint edges
    beta_factors: np.ndarray  # one for each coupling
    family: str
    locations_from: str  # "theta", for the locations -theta and theta, or a vector's name
    data: np.ndarray  # (n, features), with NaN where missing
    precision: np.ndarray  # (n, 1)
    loading: np.ndarray  # (features,)
    known: np.ndarray  # (n,)
    field_terms: tuple = ()  # pairs of a quantity's name and the array that it multiplies
    pinned: np.ndarray | None = None  # on a really wide graph, the nodes that are not in doubt
    torus_side: int | None = None

    def betas(self, values):
        return values["beta"] * self.beta_factors

    def field(self, values, constant=np.asarray):
        terms = [values[name] * constant(factor) for name, factor in self.field_terms]
        return sum(terms[1:], terms[0]) if terms else 0.0

    def locations(self, values):
        found = values[self.locations_from]
        return found * SIGNS if self.locations_from == "theta" else found


@dataclass
class Twin:
    """A model whose first layer is too wide to sum out.

    A *point* is a row of all the parameters' values.
    """

    parameters: list
    layers: list
    truth: dict  # the known quantities, and the values of the others that made the data
    uses_containers: bool  # whether numbers go in pm.Data
    description: str

    @cached_property
    def n_free(self):
        return sum(parameter.n_free for parameter in self.parameters)

    @cached_property
    def columns(self):
        return self._slices([parameter.size for parameter in self.parameters])

    @cached_property
    def free_columns(self):
        return self._slices([parameter.n_free for parameter in self.parameters])

    def _slices(self, sizes):
        ends = np.cumsum(sizes)
        return {
            parameter.name: slice(end - size, end)
            for parameter, size, end in zip(self.parameters, sizes, ends, strict=True)
        }

    @property
    def column_names(self):
        return [
            f"{p.name}[{i}]" if p.shape else p.name for p in self.parameters for i in range(p.size)
        ]

    def points(self, free):
        parts = [p.value(free[..., self.free_columns[p.name]]) for p in self.parameters]
        return np.concatenate(parts, axis=-1)

    def free(self, points):
        parts = [p.free(points[..., self.columns[p.name]]) for p in self.parameters]
        return np.concatenate(parts, axis=-1)

    def values(self, point):
        return self.truth | {
            p.name: point[self.columns[p.name]].reshape(p.shape) for p in self.parameters
        }

    @cached_property
    def location(self):
        """The parameter that places the states, if they are not known."""
        name = self.layers[0].locations_from
        return next((p for p in self.parameters if p.name == name), None)

    @cached_property
    def orders(self):
        """The renumberings that the priors' support allows; the first changes nothing."""
        states = range(self.layers[0].n_states)
        is_open = self.location is not None and self.location.prior == "normal"
        return np.array(list(itertools.permutations(states)) if is_open else [states])

    @cached_property
    def likelihood_is_symmetric(self):
        """Whether a renumbering leaves all but the parameters' priors as they are."""
        first, following = self.layers[0], {p.name for p in self.parameters if p.follows}
        return (
            len(self.orders) > 1
            and (first.known == UNKNOWN).all()
            and all(name in following for name, _ in first.field_terms)
        )

    @cached_property
    def is_exchangeable(self):
        return self.likelihood_is_symmetric and all(
            np.ptp(p.centre) == 0 if p.follows == "states" else p.centre == 0
            for p in self.parameters
            if p.follows
        )

    def renumbered(self, points, orders):
        """Points under one order, or under one order for each."""
        points = np.array(points)
        orders = np.broadcast_to(orders, (*points.shape[:-1], np.shape(orders)[-1]))
        for parameter in self.parameters:
            part = points[..., self.columns[parameter.name]]
            if parameter.follows == "states":
                part[...] = np.take_along_axis(part, orders, axis=-1)
            elif parameter.follows == "sign":
                part *= np.where(orders[..., :1] == 0, 1, -1)
        return points

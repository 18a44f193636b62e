"""The law of each observation's label, given all the other data.

An observation is a factor l on one label. With the cavity c of that label's node and the sum L of
all the node's factors, the log-weights of the label's states without it are c + L - l.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_hidden_ising.distributions.data_checks import pins
from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.observations import observations, of_reader
from pymc_hidden_ising.posterior.tour import Tour
from pymc_hidden_ising.results.arviz_hosts import Results
from pymc_hidden_ising.structure.label_sets import LabelSet, label_sets
from pymc_hidden_ising.structure.locality import in_each_state
from pymc_hidden_ising.structure.ownership import MANY

_BUDGET, _MOST_SWEEPS = 2 * costs.STEP_OVERHEAD, 20  # at each draw, which took two iterations

#: For each observed variable, the log-weights and its own factors, both over (state, observation).
Weights = list[tuple[np.ndarray, np.ndarray]]


def _joined(parts: Any) -> np.ndarray:
    parts = list(parts)
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _without_each(rests: np.ndarray, factors: list[tuple[np.ndarray, np.ndarray]]) -> Weights:
    """From owners and factors. A factor of -inf cannot be subtracted, so those are counted."""
    size = rests.shape[1] + 1  # NONE is the last
    totals, n_impossible = np.zeros((2, len(rests), size))
    totals[:, :-1], found = rests, []
    for owners, own in factors:
        for k, is_impossible in enumerate(own == -np.inf):
            totals[k] += np.bincount(owners % size, np.where(is_impossible, 0, own[k]), size)
            n_impossible[k] += np.bincount(owners % size, is_impossible, size)
    for owners, own in factors:
        is_impossible = own == -np.inf
        rest = totals[:, owners] - np.where(is_impossible, 0, own)
        found.append((np.where(n_impossible[:, owners] > is_impossible, -np.inf, rest), own))
    return found


def _given_neighbours(laws: LabelLaws, *extra: Tensor) -> Iterator[np.ndarray]:
    """At each draw, the labels' prior given their observed or stored neighbours, plus any extra."""
    labels, graph = laws.labels, laws.labels.law.graph
    flat = np.zeros((graph.n_states, 1))
    units = [graph.target(unit, flat) for unit in np.eye(len(graph.couplings))]
    stored = np.concatenate(laws.stored_states()) if labels.is_latent else laws.known[None]
    for draw, (rows, values) in enumerate(laws.at(laws.posterior, *extra)):
        if draw < len(stored):
            states = np.reshape(stored[draw], (len(rows), -1))
            pulls = [np.stack([u.neighbour_scores(z.copy()) for u in units], -1) for z in states]
        priors = (row.prior + pull @ row.strengths for row, pull in zip(rows, pulls, strict=True))
        yield sum(values, _joined(priors))


class LeftOut:
    """The observations of a set of labels, and the weights of their states.

    Where they also read another set's label at the same node, that label is summed out too, given
    its neighbours. A state is then one label of each of `sets`, with the first varying fastest.
    """

    def __init__(self, laws: LabelLaws) -> None:
        self.laws, labels = laws, laws.labels
        self.observations = observations(laws) if laws.is_local else []
        # A sum over the nodes has potentials, but is one observation of all their labels.
        if not laws.is_local or any((own.owners == MANY).any() for own in self.observations):
            raise ValueError(
                "Leaving out one observation needs each term of the model to read at most one of "
                f"the labels {labels.labels_name!r}, and some read several. Cross-validate by "
                "refitting."
            )
        self._partners = [
            partner
            for other in label_sets(labels.model)
            if other.variable is other.labels and other.labels is not labels.labels
            if {*other.readers} & {*labels.readers}
            if self._goes_with(partner := LabelLaws(other, laws.idata))
        ]
        self.sets = [labels, *(partner.labels for partner in self._partners)]

    def _goes_with(self, other: LabelLaws) -> bool:
        """Whether each term that reads both sets is observed, and reads them at the same node."""
        owners = {own.rv: own.owners for own in self.observations}
        shared = [rv for rv in other.labels.readers if rv in self.laws.labels.readers]
        return (
            other.is_local
            and other.labels.shape == self.laws.labels.shape
            and all(
                rv in owners and np.array_equal(of_reader(other, rv).owners, owners[rv])
                for rv in shared
            )
        )

    def _of_latent(self, rng: np.random.Generator) -> Iterator[Weights]:
        laws, labels, known = self.laws, self.laws.labels, self.laws.known
        every, n_states = np.arange(labels.free_mask.size), labels.law.n_states
        graphs = [
            (own.owners.ravel(), own.graph) for own in self.observations if own.graph is not None
        ]
        pinned = np.flatnonzero(known >= 0)
        fixed = [(pinned, pins(known[pinned], n_states))] if len(pinned) else []
        if laws.data and fixed:  # the laws' likelihood holds the known labels too
            graphs.append((every, laws.data.at_every_node().swapaxes(0, 1).reshape((n_states, -1))))
        position = len(graphs)
        if staying := [rv for rv in labels.readers if rv not in labels.model.observed_RVs]:
            graphs.append((every, laws.local_potentials(staying)))
        priors = []
        for partner, other in zip(self._partners, self.sets[1:], strict=True):
            values, n_states = other.law.convention.values, n_states * other.law.n_states
            for index, (owners, graph) in enumerate(graphs):
                joint = in_each_state(graph, other.value, values, other.shape)
                graphs[index] = owners, joint.reshape((n_states, -1))
            fixed = [(owners, np.tile(own, (len(values), 1))) for owners, own in fixed]
            apart = [rv for rv in other.readers if rv not in labels.readers]
            said_apart = [partner.local_potentials(apart)] if apart else []
            priors.append(_given_neighbours(partner, *said_apart))

        tour, sweeper = Tour(laws, laws.posterior, rng), labels.law.graph.sweeper
        cost = labels.n_rows * 2.5 * sweeper.site_cost  # with the conditionals, and following
        n_sweeps = int(np.clip(_BUDGET / cost, 1, _MOST_SWEEPS))
        extra = (graph for _, graph in graphs)
        for stop in tour.stops("Leaving out each observation", *extra, for_every_draw=True):
            rows = [(row, *source.cavity(row, n_sweeps)) for source, row in stop.rows]
            tour.watch(stop, _joined(marginals for *_, marginals in rows))
            rests = _joined(
                cavity + row.prior if row.prior.any() else cavity for row, cavity, _ in rows
            )
            if not graphs and not fixed:  # each node's one observation is all its likelihood
                own = _joined(row.by_node(labels.law.n_nodes).likelihood for row, *_ in rows)
                yield [(rests, own)]
                continue
            for prior in priors:
                rests = (next(prior)[:, None] + rests).reshape(-1, len(every))
            factors = [(owners, own) for (owners, _), own in zip(graphs, stop.values, strict=True)]
            factors[position:position] = fixed
            yield _without_each(rests, factors)[: len(self.observations)]
        tour.check()

    def weights(self, rng: np.random.Generator) -> Iterator[Weights]:
        """At each draw in turn."""
        labels = self.laws.labels
        if labels.is_latent:
            return self._of_latent(rng)
        own = pins(self.laws.known, labels.law.n_states)
        return ([(prior, own)] for prior in _given_neighbours(self.laws))


def left_out(sets: list[LabelSet], idata: Results) -> Iterator[LeftOut]:
    """For each set that has an observed variable which no set before it has."""
    served: set[Tensor] = set()
    for labels in sets:
        observed = {*labels.parts, *labels.readers} & {*labels.model.observed_RVs}
        if observed - served:
            served |= observed
            yield LeftOut(LabelLaws(labels, idata))

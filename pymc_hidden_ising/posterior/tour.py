"""Visiting a posterior's draws, with a source of labels that follows each chain."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from pymc_hidden_ising._base.progress import progress
from pymc_hidden_ising.distributions.graph_tools import Tensor
from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.posterior.chain_checks import best_chain, check_chains, check_mixing
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.label_sources import LabelSource, sources
from pymc_hidden_ising.structure.conditional import Row

_WATCHED_DRAWS = 30  # of each chain: enough to see which state a node prefers


class Stop(NamedTuple):
    """The labels' laws at one draw."""

    chain: int
    draw: int
    order: np.ndarray  # the rows' state k is the draw's state order[k]
    rows: list[tuple[LabelSource, Row]]
    values: list[np.ndarray]  # of any extra graphs


class Tour:
    """With `orders` the laws have one numbering, so draws that trade states throw no sweeps."""

    def __init__(
        self,
        laws: LabelLaws,
        posterior: xr.Dataset,
        rng: np.random.Generator,
        orders: np.ndarray | None = None,
    ) -> None:
        self.laws, self.posterior, self.rng, self.orders = laws, posterior, rng, orders
        #: The last stop in the best chain.
        self.last: Stop | None = None
        self._stride = posterior.sizes["draw"] // _WATCHED_DRAWS
        shape = posterior.sizes["chain"], laws.states.count, laws.labels.free_mask.size
        self._totals = np.zeros(shape, np.float32)

    def stops(self, title: str, *extra: Tensor, **purpose: bool) -> Iterator[Stop]:
        """`purpose` is passed to `sources`."""
        laws, count, best = self.laws, self.posterior.sizes["draw"], best_chain(self.laws)
        identity, unmixed = np.arange(laws.states.count), []
        with progress(title, self.posterior.sizes["chain"] * count) as advance:
            for index, (rows, values) in enumerate(laws.at(self.posterior, *extra)):
                chain, draw = divmod(index, count)
                if draw == 0:
                    followers = sources(laws.labels, self.rng, **purpose)
                    if not followers[0].is_exact:
                        for source, own in zip(followers, self._spread(chain), strict=True):
                            source.expect(own, count)
                order = identity if self.orders is None else self.orders[index]
                rows = rows if self.orders is None else [row.renumbered(order) for row in rows]
                stop = Stop(chain, draw, order, list(zip(followers, rows, strict=True)), values)
                self.last = stop if chain == best else self.last
                yield stop
                advance()
                if draw == count - 1:
                    unmixed += [
                        own.unmixed() + i * own.graph.n_nodes for i, own in enumerate(followers)
                    ]
        check_mixing(laws, np.unique(np.concatenate(unmixed)))

    def _spread(self, chain: int) -> Iterator[tuple[Row, ...]]:
        """For each batch row, its laws at a few evenly spaced draws of a chain."""
        count, graph = self.posterior.sizes["draw"], self.laws.labels.law.graph
        draws = np.linspace(0, count - 1, min(count, costs.n_spread_laws(graph))).astype(int)
        found = [rows for rows, _ in self.laws.at(self.posterior.isel(chain=[chain], draw=draws))]
        if self.orders is not None:
            pairs = zip(found, self.orders[chain * count + draws], strict=True)
            found = [[row.renumbered(order) for row in rows] for rows, order in pairs]
        return zip(*found, strict=True)

    def watch(self, stop: Stop, found: np.ndarray) -> None:
        """Gather rough marginals for `check`, from marginals over (state, label) or states."""
        if self._stride and stop.draw % self._stride == 0:
            states = np.arange(len(stop.order), dtype=np.int8)[:, None]
            self._totals[stop.chain] += found if found.ndim == 2 else found == states

    def check(self) -> None:
        if self._stride:
            check_chains(self.laws, self._totals / self._totals.sum(axis=1, keepdims=True))

"""The one Markov kernel on labels, which chains, the search and the answers all use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_hidden_ising.planning import costs, slow_regions
from pymc_hidden_ising.planning.blocks import Block, Flip
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.node_terms import class_sizes
from pymc_hidden_ising.samplers.target import Target

Generator = np.random.Generator

_TRIALS = 8
_RAREST = 24  # so that a move which only clusters can make, and which no trial saw, still happens


def cluster_interval(target: Target, labels: np.ndarray, rng: Generator) -> int:
    """Sweeps of the sites for each sweep of the clusters.

    Each kernel is scored by its mean squared jump in the class sizes and in the discords, which
    are what the parameters see of the labels, over its cost.
    """
    sweeper, labels = target.sweeper, labels.copy()

    def statistics() -> np.ndarray:
        return np.concatenate([class_sizes(labels, sweeper.n_states), sweeper.discords(labels)])

    path = [statistics()]
    for _ in range(_TRIALS):
        for kernel in (target.sites, target.clusters):
            kernel(labels, rng)
            path.append(statistics())
    jumps = np.diff(path, axis=0).reshape(_TRIALS, 2, -1) ** 2
    by_kind = [part.sum(axis=(0, 2)) + 1e-9 for part in np.split(jumps, [sweeper.n_states], axis=2)]
    advantage = min(sites / clusters for sites, clusters in by_kind)
    return int(np.clip((advantage * sweeper.cluster_cost / sweeper.site_cost) ** 1.5, 1, _RAREST))


@dataclass(frozen=True)
class LabelKernel:
    """Exact draws where they are cheap; otherwise sweeps, and blocks where those are slow.

    It updates labels in place, and no choice that it makes depends on them.
    """

    graph: PreparedGraph
    interval: int = 1  # sweeps of the sites for each of the clusters, on average
    #: A block that holds every uncertain label, if they are narrow enough.
    cover: Block | None = None
    #: Blocks for what sweeps are slow to move, and the regions that they are meant for.
    blocks: Sequence[Block | Flip] = ()
    regions: Sequence[slow_regions.Region] = ()

    @property
    def is_exact(self) -> bool:
        return bool(self.graph.exact_within(costs.block_update_budget(self.graph)))

    @property
    def cost(self) -> float:
        if self.graph.exact and self.is_exact:
            return self.graph.exact.cost + costs.CALL_OVERHEAD / 2
        return self.graph.sweeper.site_cost + self.graph.sweeper.cluster_cost / self.interval

    def tuned(
        self, labels: np.ndarray, targets: Sequence[Target], rng: Generator, blocks: bool = True
    ) -> "LabelKernel":
        """For labels that follow the first law, and that will meet laws like the others."""
        graph, target = self.graph, targets[0]
        interval = 1 if self.is_exact else cluster_interval(target, labels, rng)
        cover = slow_regions.find_cover(graph, targets, self.cover) if blocks else None
        if self.is_exact or not blocks:
            return LabelKernel(graph, interval, cover)
        if cover:
            strongest = max(targets, key=lambda law: law.load)
            is_slow = bool(self.blocks) or slow_regions.has_slow_regions(strongest, labels, rng)
            return LabelKernel(graph, interval, cover, [cover] * is_slow)
        regions = slow_regions.slow_regions(graph, targets, labels, rng)
        return LabelKernel(graph, interval, None, slow_regions.blocks_for(graph, regions), regions)

    def sweep(self, labels: np.ndarray, target: Target, rng: Generator) -> None:
        if self.graph.exact and self.is_exact:
            labels[:] = self.graph.exact.draw(target.strengths, target.per_node(), rng)[0]
        else:
            target.sweep(labels, rng, self.interval * rng.random() < 1)

    def move_blocks(
        self, labels: np.ndarray, target: Target, rng: Generator, allowance: float
    ) -> None:
        """Each block at most once, at a total cost of about `allowance` on average."""
        for block in self.blocks:
            if rng.random() * block.cost * len(self.blocks) < allowance:
                block(labels, target, rng)

    def sweep_with_remainder(
        self, labels: np.ndarray, target: Target, remainder: Callable[[], float], rng: Generator
    ) -> None:
        """For a law that is the target's times exp(remainder), which may mix the labels.

        Clusters and blocks propose, and the remainder accepts or rejects. Then each site is drawn.
        """
        current, potentials = remainder(), target.per_node()
        proposals: list[Callable] = [lambda: target.clusters(labels, rng)]
        if cover := self.cover:
            proposals.append(lambda: cover(labels, target, rng))
        for propose in proposals:
            before = labels.copy()
            propose()
            if (proposed := remainder()) - current > -rng.exponential():
                current = proposed
            else:
                labels[:] = before
        for node, noise in enumerate(rng.gumbel(size=potentials.shape[::-1])):
            pulls = target.neighbour_scores(labels, range(node, node + 1))[:, 0]
            scores, present = potentials[:, node] + pulls, labels[node]
            remainders = np.full(len(scores), current)
            for state in np.flatnonzero(scores > -np.inf):
                if state != present:
                    labels[node] = state
                    remainders[state] = remainder()
            labels[node] = np.argmax(scores + remainders + noise)
            current = remainders[labels[node]]

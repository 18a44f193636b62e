"""Finding the labels that sweeps are slow to move, and blocks that move them.

Chains that share their random numbers merge wherever sweeps mix. So those from opposite starts
are left differing on just the slow regions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import entr, softmax

from pymc_hidden_ising.planning import costs
from pymc_hidden_ising.planning.blocks import Block, Flip
from pymc_hidden_ising.planning.prepared import PreparedGraph
from pymc_hidden_ising.samplers.equilibrium import independent_labels, ordered_labels
from pymc_hidden_ising.samplers.randomness import next_seed
from pymc_hidden_ising.samplers.target import Target
from pymc_hidden_ising.solvers.best_labelling import Cuts

Generator = np.random.Generator

_SWEEPS, _AVERAGED = 32, 4  # after which a difference counts as slow; and those that weigh it
_MOSTLY = 0.7  # the share of sweeps, or of nodes, that makes two things count as the same
_FIRM = 6.0  # log-odds of a label that needs no block, even with all its neighbours against it
_NEGLIGIBLE, _ERROR_PER_NODE = 8.0, 0.05  # nats of a region's rough log-odds
_LOCAL = 8  # nodes, or more on a large graph; a larger region may hide smaller ones
_BONUSES = (0.15, 0.6)  # nats for each node, with which a cut favours one state
_HOPELESS_NODES = 2000
_MAX_REGIONS = 24  # that get a block
_SHARP, _VAGUE, _EXPOSED = 5.0, 0.5, 3.0  # nats; see `surroundings`
_MAX_RADIUS, _COST_PER_BALL = 12, 5e4


class Region(NamedTuple):
    """Nodes on which sweeps keep either of two labellings."""

    nodes: np.ndarray
    present: np.ndarray
    rival: np.ndarray
    log_odds: np.ndarray  # of the rival under each law, roughly


def _leads(target: Target) -> np.ndarray:
    """By how much each node's own potentials favour its best state over the next."""
    second, first = np.partition(target.potentials, -2, axis=0)[-2:]
    leads = first - second
    return (
        leads[target.columns] if len(target.columns) else np.resize(leads, target.sweeper.n_nodes)
    )


def find_cover(
    graph: PreparedGraph, targets: Sequence[Target], last: Block | None = None
) -> Block | None:
    """A narrow block with the `last` one's labels, and all that these laws leave uncertain."""

    def if_narrow(nodes: np.ndarray) -> Block | None:
        if costs.ELIMINATION_PER_NODE * len(nodes) > costs.COVER_BUDGET:
            return None
        return block if (block := Block(graph, nodes)).cost <= costs.COVER_BUDGET else None

    whole = None
    if graph.exact or graph.sweeper.is_faint.any():
        whole = graph.kept(
            ("cover", costs.COVER_BUDGET), lambda: if_narrow(np.arange(graph.n_nodes))
        )
    if whole:
        return whole
    is_soft = np.any([_leads(target) < target.loads() + _FIRM for target in targets], axis=0)
    is_soft[last.nodes if last else 0] = True
    links = graph.sweeper.links
    if (
        is_soft.sum() > _HOPELESS_NODES
        and is_soft @ (links @ is_soft.astype(int)) > 0.8 * links.nnz
    ):
        return None  # nearly the whole graph, for which a search for an order has just failed
    return if_narrow(np.flatnonzero(is_soft))


def _run_together(target: Target, chains: list[np.ndarray], rng: Generator) -> list[np.ndarray]:
    """The last few labellings of the first chain, and of each other that has not merged with it."""
    ends: list[list[np.ndarray]] = []
    for sweep in range(_SWEEPS):
        seed = next_seed(rng)
        for labels in chains:
            target.sites(labels, np.random.default_rng(seed))
        if sweep < _SWEEPS - _AVERAGED:
            chains = [chains[0], *(z for z in chains[1:] if not np.array_equal(z, chains[0]))]
        else:
            ends.append([labels.copy() for labels in chains])
        if len(chains) == 1:
            return []
    return [np.array(own) for own in zip(*ends, strict=True)]


def _shares_of_mass(target: Target, path: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """What each of these nodes adds to the log-weight and the entropy of some labellings."""
    own, total = target.potentials_at(nodes), np.zeros(len(nodes))
    for labels in path:
        pulls = target.neighbour_scores(labels)[:, nodes]
        chances = softmax(own + pulls, axis=0)
        total += (chances * np.where(chances > 0, own + pulls / 2, 0) + entr(chances)).sum(axis=0)
    return total / len(path)


def _grown(graph: PreparedGraph, nodes: np.ndarray) -> np.ndarray:
    return np.union1d(nodes, graph.sweeper.links[nodes].indices)


def _regions(graph: PreparedGraph, targets: Sequence[Target], paths: list) -> list[Region]:
    """From paths under the first law. The other laws shift the odds by their potentials."""
    found = []
    for path in paths[1:]:
        present, rival = paths[0][-1], path[-1]
        differs = (present != rival) & ((path != paths[0]).mean(axis=0) > _MOSTLY)
        if not differs.any():
            continue
        nodes = _grown(graph, np.flatnonzero(differs))
        pieces = connected_components(graph.sweeper.links[nodes][:, nodes], directed=False)[1]
        pieces *= not targets[0].pull
        ends = np.stack([present[nodes], rival[nodes]])
        sides = [np.take_along_axis(law.potentials_at(nodes), ends, 0) for law in targets]
        leans = np.nan_to_num(np.diff(sides, axis=1)[:, 0].clip(-1e3, 1e3)) * differs[nodes]
        masses = [_shares_of_mass(targets[0], own, nodes) for own in (path, paths[0])]
        odds = [np.bincount(pieces, masses[0] - masses[1] + lean - leans[0]) for lean in leans]
        order = np.argsort(pieces, kind="stable")
        parts = np.split(nodes[order], np.cumsum(np.bincount(pieces))[:-1])
        for part, log_odds in zip(parts, np.transpose(odds), strict=True):
            kept = part[differs[part]]
            found.append(Region(kept, present[kept], rival[kept], log_odds))
    return found


def _candidates(graph: PreparedGraph, targets: list, labels: np.ndarray, rng: Generator) -> list:
    def from_starts(starts: list[np.ndarray]) -> list[Region]:
        return _regions(graph, targets, _run_together(targets[0], [labels.copy(), *starts], rng))

    found = from_starts(opposites(targets[0], rng))
    if any(len(region.nodes) > max(_LOCAL, graph.n_nodes / 500) for region in found):
        # What has not melted may hold a part that is in balance. Cuts overturn only such parts.
        cuts, units = Cuts(targets[0]), np.eye(graph.n_states)
        bonuses = _BONUSES[: 1 + (costs.sweep_cost(graph) < 5 * costs.SMALL_SWEEP)]
        found += from_starts(
            [cuts.expanded(labels, k, b * unit) for b in bonuses for k, unit in enumerate(units)]
        )
    return found


@np.errstate(invalid="ignore")
def slow_regions(
    graph: PreparedGraph, targets: Sequence[Target], labels: np.ndarray, rng: Generator
) -> list[Region]:
    """Those whose rival labels may have mass under any of the laws, the likeliest first.

    They are looked for under the first law, and on a small graph under the extreme ones too.
    """
    searched = [0]
    if costs.sweep_cost(graph) <= costs.SMALL_SWEEP:
        misfits = [law.per_node().max(axis=0).sum() - law.node_total(labels) for law in targets]
        loads = [law.load for law in targets]
        searched += [int(np.argmax(values)) for values in (misfits, loads, np.negative(loads))]
    found = []
    for first in dict.fromkeys(searched):
        found += _candidates(graph, [*targets[first:], *targets[:first]], labels, rng)
    kept, seen = [], np.zeros((graph.n_states, graph.n_nodes), bool)
    for region in sorted(found, key=lambda region: -region.log_odds.max()):
        matters = region.log_odds.max() > -_NEGLIGIBLE - _ERROR_PER_NODE * len(region.nodes)
        if matters and seen[region.rival, region.nodes].mean() < _MOSTLY:
            kept.append(region)
            seen[region.rival, region.nodes] = True
    return kept


def opposites(target: Target, rng: Generator) -> list[np.ndarray]:
    """An ordered start for each state, and disordered ones where no order suits the weights."""
    n_random = 3 if target.sweeper.is_frustrated else 0
    randoms = [independent_labels(target, rng) for _ in range(n_random)]
    return ordered_labels(target, target.sweeper.n_states) + randoms


def has_slow_regions(target: Target, labels: np.ndarray, rng: Generator) -> bool:
    return bool(_run_together(target, [labels.copy(), *opposites(target, rng)], rng))


def blocks_for(graph: PreparedGraph, regions: Sequence[Region]) -> list[Block | Flip]:
    """As few exact blocks as will hold the regions with a margin, and flips of the wide ones."""
    if not (regions := sorted(regions[:_MAX_REGIONS], key=lambda region: len(region.nodes))):
        return []
    block = Block(graph, _grown(graph, np.concatenate([region.nodes for region in regions])))
    if block.cost <= costs.region_budget(len(block.nodes)):
        return [block]
    if half := len(regions) // 2:
        return blocks_for(graph, regions[:half]) + blocks_for(graph, regions[half:])
    nodes, present, rival, _ = regions[0]
    pairs, counts = np.unique(np.sort([present, rival], axis=0), axis=1, return_counts=True)
    return [Flip(Block(graph, nodes), pairs[:, counts.argmax()].tolist())]


def surroundings(graph: PreparedGraph, target: Target) -> tuple[Block, np.ndarray] | None:
    """A ball around each node whose sharp data decide neighbours that have hardly any.

    Without those data the neighbours would change too, which sweeps that keep the data never see.
    Returns the balls as one block, and where in it their centres are.
    """
    leads = _leads(target)
    centres = np.flatnonzero((leads > _SHARP) & (target.loads(leads < _VAGUE) > _EXPOSED))
    if target.pull or not len(centres):
        return None
    steps = graph.sweeper.links @ sparse.diags_array(1.0 * (leads < _SHARP))
    balls, found = sparse.eye_array(graph.n_nodes, format="csr")[centres], None
    budget = max(_COST_PER_BALL * len(centres), costs.STEP_OVERHEAD)
    for _ in range(_MAX_RADIUS):
        grown = (balls + balls @ steps).sorted_indices()
        if grown.nnz == balls.nnz or costs.ELIMINATION_PER_NODE * grown.nnz > budget:
            break
        groups, nodes = grown.tocoo().coords
        block, balls = Block(graph, nodes, groups.astype(int)), grown
        if block.cost > budget:
            break
        found = block, np.flatnonzero(nodes == centres[groups])
    return found

"""Whether the chains agree about the labels, and whether every class is a real one."""

import math
import re

import numpy as np
import pandas as pd
import xarray as xr

from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.fitting.shared_search import SAME_MODE, disagreement
from pymc_hidden_ising.graphs.nodes import show
from pymc_hidden_ising.posterior.label_laws import LabelLaws
from pymc_hidden_ising.posterior.mode_check import check_mode
from pymc_hidden_ising.results.arviz_hosts import read_groups
from pymc_hidden_ising.results.draws import node_index, thinned
from pymc_hidden_ising.structure.numbering import best_order, distances

_MOST_DISPUTED = 0.01  # the share of nodes to which two chains may give opposite answers
_PURE = 0.99  # the share of a class at one value, from which it has collapsed
_FAR_ABOVE = 1.5  # times the critical beta: there whole regions freeze


def _statistics(laws: LabelLaws) -> dict[str, np.ndarray]:
    """The sampler's statistics over (chain, draws), by their usual names.

    ZarrTrace puts the number of the step first, and there the last step's stand.
    """
    found, usual = {}, {"model_logp": "lp", "logp": "lp"}
    group = read_groups(laws.idata).get("sample_stats", xr.Dataset())
    for key in sorted(map(str, group), key=lambda key: (len(key), key)):
        name, values = re.sub(r"^sampler_\d+__", "", key), group[key]
        name, n_chains = usual.get(name, name), laws.posterior.sizes["chain"]
        if (
            name in ("lp", "mode_mass", "unassured", "search_agreement")
            and values.sizes["chain"] == n_chains
        ):
            found[name] = values.transpose("chain", ...).to_numpy().reshape(n_chains, -1)
    return found


def chain_scores(laws: LabelLaws) -> pd.DataFrame:
    """Each chain's mean `lp`, and its `mode_mass` if the run reports it. The last column ranks."""
    found = _statistics(laws)
    table = pd.DataFrame({"lp": np.nan}, pd.Index(laws.posterior["chain"].to_numpy(), name="chain"))
    for name in ("lp", "mode_mass"):
        if name in found and not np.isnan(found[name]).all():
            table[name] = pd.DataFrame(found[name]).mean(axis=1).to_numpy()
    return table


def best_chain(laws: LabelLaws) -> int:
    """Its position. `lp` holds any sampled labels, so it is only a stand-in for a mode's mass."""
    return int(chain_scores(laws).iloc[:, -1].fillna(-np.inf).to_numpy().argmax())


def matched(laws: LabelLaws, marginals: np.ndarray) -> np.ndarray:
    """Each chain's marginals, with the states that are not pinned matched to the best chain's."""
    costs = np.where(
        laws.states.unpinned, distances(marginals[best_chain(laws)], marginals), np.inf
    )
    return np.stack([own[best_order(cost)] for own, cost in zip(marginals, costs, strict=True)])


def _remedy(laws: LabelLaws) -> str:
    """What to change in a model whose chains disagree, or that leaves a class empty."""
    law = laws.labels.law
    strengths = np.max(
        [rows[0].strengths for rows, _ in laws.at(thinned(laws.posterior, 1))], axis=0
    )
    # The square lattice's critical pull on a node. Graphs with more neighbours have a lower one.
    critical = 4 * math.log(1 + math.sqrt(law.n_states))
    excess = 2 * strengths @ law.graph.total_weights / law.n_nodes / critical
    if excess > _FAR_ABOVE:
        betas = ", ".join(f"{b:.2g}" for b in strengths / law.convention.strength_per_beta / excess)
        return (
            f"Beta is about {excess:.1f} times the critical value of a lattice, so whole regions "
            f"freeze: fit again with beta at most {betas}."
        )
    return "If the data hold fewer classes, fit again with fewer." if law.n_states > 2 else ""


def _check_agreement(laws: LabelLaws, marginals: np.ndarray) -> None:
    scores, best, found = chain_scores(laws).iloc[:, -1], best_chain(laws), []
    for number, own in enumerate(marginals):
        disputed = abs(own - marginals[best]).sum(axis=0) > 1
        if disputed.sum() > max(2, _MOST_DISPUTED * len(disputed)):
            gap = scores.iloc[best] - scores.iloc[number]
            behind = f", whose {scores.name} is lower by {gap:,.1f}," if np.isfinite(gap) else ""
            found.append(
                f"chain {scores.index[number]}{behind} at {disputed.mean():.0%} of the nodes"
            )
    if found:
        keep = f"Keep the best, as in idata.sel(chain=[{scores.index[best]}])."
        keep = keep if scores.notna().any() else "These results have no lp to rank them by."
        warn(
            f"The chains disagree about the labels of {laws.labels.name!r}, so this answer pools "
            f"different modes. Chain {scores.index[best]} differs from {', and '.join(found)}. See "
            f"compare_chains. {keep} {_remedy(laws)}".strip(),
        )


def _collapsed_value(laws: LabelLaws, probabilities: np.ndarray) -> np.ndarray | None:
    """The one value that nearly all of a class has, under a continuous component."""
    data = laws.data
    if not (data and data.is_observed and data.components[0].dtype.startswith("float")):
        return None
    members = np.flatnonzero(probabilities > 0.5)
    values = data.values[members[:: len(members) // 2000 + 1]].reshape(-1, data.values[0].size)
    values = values[~np.isnan(values).any(axis=1)]
    if len(values) < 5:
        return None
    middle = np.median(values, axis=0)
    return middle if (values == middle).all(axis=1).mean() >= _PURE else None


def _check_classes(laws: LabelLaws, marginals: np.ndarray) -> None:
    labels, chains = laws.labels, laws.posterior["chain"].to_numpy()
    if not labels.has_parameters_by_state:
        return
    states, empty = labels.law.convention.values, marginals.sum(axis=2) < 0.5
    if empty.any() and marginals.shape[2] >= 10 * len(states):
        warn(
            f"The class {states[empty.any(axis=0)].tolist()} of {labels.name!r} is empty in chain "
            f"{chains[empty.any(axis=1)].tolist()}. If these are the data that were fitted, its "
            f"parameters only follow their prior. {_remedy(laws)}".strip(),
        )
    for own in marginals:
        for state, probabilities in zip(states, own, strict=True):
            if (value := _collapsed_value(laws, probabilities)) is not None:
                warn(
                    f"The class {state} of {labels.name!r} has collapsed onto the one value "
                    f"{value.squeeze().tolist()}, where a continuous density has no limit. If that "
                    "is a background or a saturated level, leave it out with "
                    "graphs.lattice(shape, mask=...), or set it to NaN.",
                )
                return


def check_mixing(laws: LabelLaws, positions: np.ndarray) -> None:
    """Name the labels, given by their positions, that an answer's own chains did not mix."""
    if len(positions):
        warn(
            f"{len(positions):,} labels of {laws.labels.name!r} lie in regions that do not mix, so "
            f"their answers are unreliable: {show(node_index(laws.labels)[positions])}. Each "
            "region could take another state as a whole, which no move achieved often enough. A "
            "smaller beta frees them.",
        )


def check_chains(laws: LabelLaws, marginals: np.ndarray, are_aligned: bool = False) -> None:
    """Warn of whatever makes an answer unreliable. `marginals` are by chain."""
    _check_classes(laws, marginals)  # first, since a bad class makes chains disagree
    if len(marginals) > 1:
        _check_agreement(laws, marginals if are_aligned else matched(laws, marginals))
    check_mode(laws)
    statistics = _statistics(laws)
    if (agreement := np.min(statistics.get("search_agreement", 1.0))) < SAME_MODE:
        warn(f"{disagreement(agreement)} {_remedy(laws)}".strip())
    unassured = statistics.get("unassured")
    if unassured is not None and unassured.any():
        warn(
            f"{int(unassured.sum())} moves of the prior's parameters could not be assured and were "
            "rejected, so the posterior may lack mass at the largest betas. Narrow beta's prior.",
        )

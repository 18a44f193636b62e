"""Whether the chains agree about the labels, and whether every class is a real one."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import linear_sum_assignment

from pymc_hidden_ising._base.checks import Seed
from pymc_hidden_ising._base.messages import warn
from pymc_hidden_ising.distributions.graph_tools import Model
from pymc_hidden_ising.distributions.hidden_rv import SymmetricNormalRV
from pymc_hidden_ising.posterior.arviz_hosts import Results, read_groups
from pymc_hidden_ising.posterior.label_laws import LabelLaws, one_set
from pymc_hidden_ising.posterior.marginals import chain_marginals, mismatches

_MOST_DISPUTED = 0.01  # the share of nodes to which two chains may give opposite answers
_PURE = 0.99  # the share of a class at one value, from which it has collapsed
_SAMPLED_DRAWS = 30


def _sampler_statistics(laws: LabelLaws) -> xr.Dataset:
    return read_groups(laws.idata).get("sample_stats", xr.Dataset())


def _mean_lp(laws: LabelLaws) -> pd.Series:
    statistics, chains = _sampler_statistics(laws), laws.posterior["chain"]
    found = next((statistics[name] for name in ("lp", "logp") if name in statistics), None)
    if found is None or found.sizes["chain"] != len(chains):
        return pd.Series(np.nan, chains.to_numpy())
    return pd.Series(found.to_numpy().reshape(len(chains), -1).mean(axis=1), chains.to_numpy())


def _matched(marginals: np.ndarray, best: int) -> np.ndarray:
    orders = (linear_sum_assignment(mismatches(marginals[best], own))[1] for own in marginals)
    return np.stack([own[order] for own, order in zip(marginals, orders, strict=True)])


def _best(lp: pd.Series) -> int:
    return int(lp.fillna(-np.inf).to_numpy().argmax())


def _check_agreement(laws: LabelLaws, marginals: np.ndarray, are_aligned: bool) -> None:
    lp = _mean_lp(laws)
    best, found = _best(lp), []
    marginals = marginals if are_aligned else _matched(marginals, best)
    for number, own in enumerate(marginals):
        disputed = abs(own - marginals[best]).sum(axis=0) > 1
        if disputed.sum() > max(2, _MOST_DISPUTED * len(disputed)):
            gap = lp.iloc[best] - lp.iloc[number]
            behind = f"whose lp is lower by {gap:,.1f}" if np.isfinite(gap) else "of unknown lp"
            found.append(
                f"chain {lp.index[number]}, {behind}, at {disputed.mean():.0%} of the nodes"
            )
    if found:
        warn(
            f"The chains disagree about the labels of {laws.labels.name!r}, so this answer pools "
            f"different modes. Chain {lp.index[best]} differs from {', and '.join(found)}. See "
            "compare_chains. Keep the best, as in "
            f"idata.sel(chain=[{lp.index[best]}]), or run more chains, or use fewer classes.",
            stacklevel=4,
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
    is_symmetric = labels.hidden is not None and isinstance(
        labels.hidden.owner.op, SymmetricNormalRV
    )
    has_own_parameters = not is_symmetric and (
        labels.components or not labels.law.convention.is_ising
    )
    if not (labels.data_parents and has_own_parameters):
        return
    states, empty = labels.law.convention.values, marginals.sum(axis=2) < 0.5
    if empty.any() and marginals.shape[2] >= 10 * len(states):
        warn(
            f"The class {states[empty.any(axis=0)].tolist()} of {labels.name!r} is empty in chain "
            f"{chains[empty.any(axis=1)].tolist()}. If these are the data that were fitted, its "
            "parameters only follow their prior: use fewer classes, or a smaller beta.",
            stacklevel=4,
        )
    for own in marginals:
        for state, probabilities in zip(states, own, strict=True):
            if (value := _collapsed_value(laws, probabilities)) is not None:
                warn(
                    f"The class {state} of {labels.name!r} has collapsed onto the one value "
                    f"{value.squeeze().tolist()}, where a continuous density has no limit. If that "
                    "is a background or a saturated level, leave it out with "
                    "graphs.lattice(shape, mask=...), or set it to NaN.",
                    stacklevel=4,
                )
                return


def check_chains(laws: LabelLaws, marginals: np.ndarray, are_aligned: bool = False) -> None:
    """Warn of whatever makes an answer unreliable. `marginals` are by chain."""
    _check_classes(laws, marginals)  # first, since a bad class makes chains disagree
    if len(marginals) > 1:
        _check_agreement(laws, marginals, are_aligned)
    unassured = _sampler_statistics(laws).get("unassured")
    if unassured is not None and unassured.any():
        warn(
            f"{int(unassured.sum())} moves of the prior's parameters could not be assured and were "
            "rejected, so the posterior may lack mass at the largest betas. Narrow beta's prior.",
            stacklevel=3,
        )


class ChainWatch:
    """Gathers rough marginals from a few of the draws that an answer visits, to check them."""

    def __init__(self, laws: LabelLaws) -> None:
        self._laws, sizes, labels = laws, laws.posterior.sizes, laws.labels
        self._count, self._stride = sizes["draw"], sizes["draw"] // _SAMPLED_DRAWS
        self._totals = np.zeros(
            (sizes["chain"], labels.law.n_states, labels.free_mask.size), np.float32
        )

    def add(self, draw: int, found: np.ndarray) -> None:
        """Takes marginals of shape (K, labels), or state numbers."""
        if self._stride and draw % self._stride == 0:
            states = np.arange(self._totals.shape[1], dtype=np.int8)[:, None]
            self._totals[draw // self._count] += found if found.ndim == 2 else found == states

    def check(self) -> None:
        if self._stride:
            check_chains(self._laws, self._totals / self._totals.sum(axis=1, keepdims=True))


def compare_chains(
    idata: Results,
    *,
    model: Model | None = None,
    var_name: str | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> pd.DataFrame:
    """A row for each chain, to show whether they found the same mode.

    Returns
    -------
    DataFrame
        "lp" is the chain's mean log-density, and the best chain has the highest. "agreement" is
        the share of nodes whose most probable state is as in the best chain, after matching
        states. A column for each of that chain's states holds the expected size of the class.
    """
    laws = LabelLaws(one_set(model, var_name), idata)
    marginals = chain_marginals(laws, True, np.random.default_rng(random_seed), progressbar)
    lp = _mean_lp(laws).rename_axis("chain")
    marginals = _matched(marginals, best := _best(lp))
    likeliest = marginals.argmax(axis=1)
    table = pd.DataFrame({"lp": lp, "agreement": (likeliest == likeliest[best]).mean(axis=1)})
    table[laws.labels.law.convention.values.tolist()] = marginals.sum(axis=2)
    return table

"""Work shows what it is doing, unless `progressbar=False`."""

import threading
import time

import numpy as np
import pymc as pm
import pytest

import pymc_hidden_ising as pmhi
from pymc_hidden_ising._base import progress
from tests.cases import sample


@pytest.fixture(autouse=True)
def _as_if_everything_took_long(monkeypatch):
    monkeypatch.setattr(progress, "_BAR_AFTER", 0)
    monkeypatch.setattr(progress, "_LINE_EVERY", 0.01)


def test_inner_work_is_named_after_the_outer_and_no_thread_is_left(capsys):
    before, shown = threading.active_count(), ""
    with progress.progress("Outer", 4) as advance, progress.progress("Inner"):
        advance()
        while "Outer (25%): Inner" not in shown and len(shown) < 10_000:
            time.sleep(0.002)
            shown += capsys.readouterr().err or " "
    assert "Outer (25%): Inner" in shown
    assert threading.active_count() == before


@pytest.mark.parametrize("show", [True, False])
def test_each_stage_of_a_job(show, capsys, rng):
    with pm.Model():
        classes = pm.Normal.dist(pm.Normal("mu", shape=2))
        x = rng.normal(np.repeat([-1, 1], 480))
        beta = pm.Uniform("beta", 0, 3)
        pmhi.HiddenPotts("x", pmhi.graphs.lattice((30, 32)), beta, classes, observed=x)
        calls = {
            "Searching for modes": lambda: sample(
                20, 20, progressbar=show, compute_convergence_checks=False
            ),
            "Averaging over the labels": lambda: pmhi.fit_laplace(
                draws=20, random_seed=0, progressbar=show
            ),
            "Label probabilities": lambda: pmhi.label_probabilities(idata, progressbar=show),
            "Leaving out": lambda: pmhi.compute_conditional_log_likelihood(idata, progressbar=show),
            "Drawing labels": lambda: pmhi.recover_labels(idata, progressbar=show),
            "Predictive": lambda: pmhi.sample_predictive(idata, labels="fitted", progressbar=show),
            "Most probable": lambda: pmhi.most_probable_labels(idata, progressbar=show),
        }
        idata = None
        for title, call in calls.items():
            result, shown = call(), capsys.readouterr().err
            idata = result if idata is None else idata
            assert title in shown if show else not shown

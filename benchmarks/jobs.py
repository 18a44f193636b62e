"""Whole jobs on public data, with empty caches and then again, each in a process of its own:
imports, compiling, two default chains on one core, and the label probabilities. The data are too
large to keep here; --data names a folder that holds them as the functions below read them.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_hidden_ising as pmhi
from benchmarks import harness
from pymc_hidden_ising import graphs


def tissue(folder, component=pm.MvNormal.dist):
    """A section of human cortex (Maynard and others, 2021), with 15 principal components."""
    spots = pd.read_csv(folder / "dlpfc/spots.csv", index_col=0)
    mu = pm.Normal("mu", 0, 5, shape=(7, 15))
    chol, *_ = pm.LKJCholeskyCov("cov", n=15, eta=2, sd_dist=pm.HalfNormal.dist(3))
    classes = [component(mu=mu[k], chol=chol) for k in range(7)]
    coupling = graphs.hexagonal(spots.row, spots.col)
    pmhi.HiddenPotts("x", coupling, 1.0, classes, observed=spots.filter(like="PC"))
    return ["mu"], np.median


def robust_tissue(folder):
    return tissue(folder, lambda **parameters: pm.MvStudentT.dist(4, **parameters))


def tissue_counts(folder, n_genes=50):
    """The same section's raw counts, with a size factor for each spot."""
    spots, saved = pd.read_csv(folder / "dlpfc/spots.csv"), np.load(folder / "dlpfc/counts.npz")
    counts, sizes = saved["counts"][:, :n_genes], saved["size_factor"][:, None].astype(float)
    rates = pm.math.exp(pm.Normal("mu", np.log(counts.mean(axis=0)), 1, shape=(7, n_genes)))
    alpha = pm.LogNormal("alpha", 2, 1, shape=n_genes)
    classes = [pm.NegativeBinomial.dist(mu=sizes * rates[k], alpha=alpha) for k in range(7)]
    pmhi.HiddenPotts("x", graphs.hexagonal(spots.row, spots.col), 1.0, classes, observed=counts)
    return ["mu"], np.median


def brain(folder, beta=0.7, zoom=1):
    """The T1 volume of R's mritc, whose `truth` is -1 outside the brain."""
    volume = np.load(folder / "mri_volume/volume.npz")
    t1, mask = (
        np.kron(a, np.ones((zoom,) * 3, bool)) for a in (volume["t1"], volume["truth"] >= 0)
    )
    classes = pm.Normal.dist(pm.Normal("mu", 100, 50, shape=3), pm.HalfNormal("sigma", 30, shape=3))
    pmhi.HiddenPotts("x", graphs.lattice(t1.shape, mask=mask), beta, classes, observed=t1[mask])
    return ["mu", "sigma"], np.min


def brain_with_unknown_beta(folder):
    brain(folder, pm.Uniform("beta", 0, 2))
    return ["beta"], np.min


def fine_brain(folder):
    return brain(folder, zoom=2)


def image(folder):
    """A simulated two-class image, in the column y."""
    pixels = pd.read_csv(folder / "lattice_100/pixels.csv")
    classes = pm.Normal.dist(pm.Normal("mu", [-1, 1], 0.5), pm.HalfNormal("sigma", 2, shape=2))
    beta = pm.Uniform("beta", 0, 2)
    pmhi.HiddenPotts("x", graphs.lattice((100, 100)), beta, classes, observed=pixels.y)
    return ["beta"], np.min


def counties(folder):
    """Turnout in the 1980 US election (Pace and Barry, 1997)."""
    table = pd.read_csv(folder / "us_counties/nodes.csv", dtype={"fips": str}, index_col=0)
    edges = pd.read_csv(folder / "us_counties/edges.csv", dtype=str)
    coupling = pmhi.Coupling.from_edgelist(edges, nodes=table.index)
    beta, field = pm.Uniform("beta", 0, 0.75), pm.Normal("field", 0, 0.5)
    classes = pm.Normal.dist(pm.Normal("mu", 0.55, 0.2, shape=2), pm.HalfNormal("sigma", 0.2))
    pmhi.HiddenIsing("x", coupling, beta, classes, field=field, observed=table.pc_turnout)
    return ["beta", "field"], np.min


#: function: the job, and the peer with its effective draws a second
JOBS = {
    tissue: ("Tissue, 7 `MvNormal` classes in 15 dimensions", "BayesSpace", 25),
    robust_tissue: ("The same with `MvStudentT`", "BayesSpace", 14),
    tissue_counts: ("Its raw counts of 50 genes, negative binomial", None, None),
    brain: ("Brain, 229,786 voxels, 3 classes", "mritc", 7),
    brain_with_unknown_beta: ("The same with beta unknown", None, None),
    fine_brain: ("The brain at 1.8 million voxels", None, None),
    image: ("Image, 100×100, beta unknown", "bayesImageS", 103),
    counties: ("3,107 counties, beta and field unknown", None, None),
}


def measure(name, folder):
    """Print the effective draws, the seconds of `pm.sample` and of the answer, and the peak GB."""
    with pm.Model():
        names, statistic = globals()[name](Path(folder))
        start = time.perf_counter()
        idata = pm.sample(chains=2, cores=1, random_seed=1, progressbar=False)
        sampling = time.perf_counter() - start
        answers = harness.seconds(lambda: pmhi.label_probabilities(idata, progressbar=False))
    effective = statistic(harness.effective_draws_by_chain(idata, names))
    print(effective, sampling, answers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def in_new_process(job, folder, caches):
    """Its seconds, and what it measured."""
    environment = {"NUMBA_CACHE_DIR": caches, "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
    source = f"from benchmarks import jobs; jobs.measure({job.__name__!r}, {str(folder)!r})"
    start, printed = time.perf_counter(), harness.run_script(source, env=os.environ | environment)
    return time.perf_counter() - start, *map(float, printed.split()[-4:])


def run(only, folder):
    if folder is None:
        return print("\nThe jobs on public data need --data.", file=sys.stderr)
    harness.print_header("Job", "Cold, s", "Warm, s", "GB", "Effective draws", "A second", "Peer's")
    for job, (title, peer, theirs) in JOBS.items():
        if only and job.__name__ not in only:
            continue
        with tempfile.TemporaryDirectory() as caches:
            cold, warm = (in_new_process(job, folder, caches) for _ in range(2))
        whole, effective, sampling, answers, gigabytes = warm
        assert effective == cold[1], "A seed must fix the draws, whatever the caches hold."
        cells = cold[0], whole, gigabytes, effective, effective / (sampling + answers)
        harness.print_row(title, *map(harness.number, cells), f"{theirs} ({peer})" if peer else "")

"""Whole jobs on public data, each in a process of its own: imports, compiling, two default chains
on one core, and the label probabilities. The data are too large to keep here; --data names a folder
that holds them as the functions below read them.
"""

import resource
import sys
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
    brain: ("Brain, 229,786 voxels, 3 classes", "mritc", 7),
    brain_with_unknown_beta: ("The same with beta unknown", None, None),
    fine_brain: ("The brain at 1.8 million voxels", None, None),
    image: ("Image, 100×100, beta unknown", "bayesImageS", 103),
    counties: ("3,107 counties, beta and field unknown", None, None),
}


def measure(name, folder):
    """Print the effective draws, the seconds of drawing and of probabilities, and the peak GB."""
    with pm.Model():
        names, statistic = globals()[name](Path(folder))
        idata, drawing = harness.timed_sample(cores=1)
        answers = harness.seconds(lambda: pmhi.label_probabilities(idata, progressbar=False))
    effective = statistic(harness.effective_draws_by_chain(idata, names))
    print(effective, drawing, answers, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def run(only, folder):
    if folder is None:
        return print("\nThe jobs on public data need --data.", file=sys.stderr)
    harness.print_header(
        "Job",
        "Whole, s",
        "Probabilities, s",
        "GB",
        "Effective draws",
        "A second",
        "Peer's",
        "Ratio",
    )
    for job, (title, peer, theirs) in JOBS.items():
        if only and job.__name__ not in only:
            continue
        start = time.perf_counter()
        printed = harness.run_script(
            f"from benchmarks import jobs; jobs.measure({job.__name__!r}, {str(folder)!r})"
        )
        effective, drawing, answers, gigabytes = map(float, printed.split()[-4:])
        cells = time.perf_counter() - start, answers, gigabytes, effective, effective / drawing
        beside = (f"{theirs} ({peer})", f"{cells[-1] / theirs:.1f}×") if peer else ("", "")
        harness.print_row(title, *map(harness.number, cells), *beside)

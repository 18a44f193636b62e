"""The main job: the exact posterior of theta beside the paper's estimates."""

import pymc as pm

import pymc_hidden_ising as pmhi


def main():
    truth = [0.5, -0.3]
    coupling = pmhi.graphs.curie_weiss(2000)
    data = pmhi.simulate(coupling, beta=1.5, theta=truth, random_seed=1)

    with pm.Model():
        theta = pm.Normal("theta", 0, 3, shape=2)
        pmhi.HiddenIsingNormal("x", coupling, 1.5, theta, observed=data.x)
        # theta and -theta fit equally well, so PyMC's own R-hat may flag mirrored chains.
        # The table below checks convergence after aligning them.
        idata = pm.sample(random_seed=1)

    estimates = [pmhi.estimate(data.x, coupling, 1.5, method=m) for m in ("iid", "mean_field")]
    print(pmhi.compare_estimates(idata, estimates, truth=truth).round(3).to_string(na_rep=""))
    pmhi.plot_comparison(idata, estimates, truth=truth).savefig("comparison.png", dpi=120)
    print("Saved comparison.png")


if __name__ == "__main__":  # PyMC's worker processes import this file on macOS and Windows
    main()

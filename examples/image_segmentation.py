"""Three classes in a noisy photograph from scikit-image, with an unknown beta."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from skimage import data

import pymc_hidden_ising as pmhi


def main():
    clean = data.camera()[::4, ::4] / 255
    image = clean + np.random.default_rng(1).normal(0, 0.12, clean.shape)
    coupling = pmhi.graphs.lattice(image.shape)

    with pm.Model():
        beta = pm.Uniform("beta", 0, 3)
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0.5, 0.5, shape=3, transform=ordered, initval=[0.1, 0.5, 0.8])
        sigma = pm.HalfNormal("sigma", 0.2, shape=3)
        pmhi.HiddenPotts("grey", coupling, beta, pm.Normal.dist(mu, sigma), observed=image.ravel())
        idata = pm.sample(tune=500, random_seed=1)
        probabilities = pmhi.label_probabilities(idata)
    print(
        pm.stats.summary(idata, var_names=["beta", "mu", "sigma"], round_to=3)[
            ["mean", "sd", "r_hat"]
        ]
    )

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    axes[0].imshow(image, cmap="gray")
    axes[0].set_axis_off()
    pmhi.plot_labels(probabilities, coupling, ax=axes[1])
    pmhi.plot_labels(probabilities, coupling, state=1, ax=axes[2])
    figure.savefig("image_segmentation.png", dpi=90)


if __name__ == "__main__":
    main()

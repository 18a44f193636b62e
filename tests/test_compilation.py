import os
import subprocess
import sys

SCRIPT = """
import numpy as np, pymc_hidden_ising as pmhi
from numba.core import event

with event.install_recorder("numba:compile") as compiled:
    for n in (300, {size}):
        coupling = pmhi.graphs.curie_weiss(n)
        x = np.random.default_rng(0).normal(np.repeat([-1, 1, 1], n // 3))
        print(pmhi.log_partition(coupling, 1.2, x).mean_energy.hex(), pmhi.estimate(x).theta.hex())
print(len(compiled.buffer))
"""


SAMPLING = """
import numpy as np, pymc as pm, pymc_hidden_ising as pmhi
from numba.core import event

x = np.random.default_rng(0).normal(np.repeat([[-1, 0], [1, 1]], 1250, axis=0))
with pm.Model(), event.install_recorder("numba:compile") as compiled:
    mu, sigma = pm.Normal("mu", shape=(2, 2)), pm.HalfNormal("sigma", shape=2)
    classes = [pm.MvStudentT.dist(5, mu=mu[k], scale=sigma[k] * np.eye(2)) for k in range(2)]
    pmhi.HiddenPotts("x", pmhi.graphs.lattice((50, 50)), 0.7, classes, observed=x)
    print(pmhi.fit_laplace(draws=2, random_seed=0)["posterior"]["mu"].to_numpy().tobytes().hex())
print(sum("pytensor" in str(e.data["dispatcher"].py_func.__module__) for _, e in compiled.buffer))
"""


def test_a_new_model_compiles_nothing_and_gets_the_same_bits_again(tmp_path):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    first, second = (
        subprocess.check_output([sys.executable, "-c", SAMPLING], env=environment, text=True)
        for _ in range(2)
    )
    assert first == second
    assert first.split()[-1] == "0"


def test_a_second_process_compiles_nothing_and_gets_the_same_bits(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT.format(size=size)], env=environment, text=True
        ).splitlines()
        for size in (600, 900)
    )
    assert first[0] == second[0]
    assert int(first[-1]) > int(second[-1]) == 0

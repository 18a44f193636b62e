"""Judge the sampler on random models whose exact posterior is known.

python -m benchmarks.twins 0 200 --jobs 2    # seeds 0 to 199
python -m benchmarks.twins 17                # one seed, with details
python -m benchmarks.twins 0 20 --narrow     # a check of the judge, by the exact solver
python -m benchmarks.twins 0 200 --laplace   # fit_laplace, which need only be near

Each seed draws a model on a graph that is too wide to sum out, with a narrow twin that gives the
exact answer. The default sampler is then right, loud (it refuses, warns or visibly fails to mix)
or SILENT (wrong, with no sign of it).
"""

import argparse
import hashlib
import itertools
import logging
import pickle
import sys
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pymc as pm
from threadpoolctl import threadpool_limits

import pymc_hidden_ising as pmhi
from benchmarks.twin_draw import draw_twin
from benchmarks.twin_exact import Unassured, exact_posterior
from benchmarks.twin_pymc import build_model
from benchmarks.twin_verdict import Comparison, compare

VERDICTS = ("right", "loud", "unassured", "SILENT", "CRASH")
#: A cached answer holds for as long as these files, and NumPy's random draws, stay as they are.
ANSWER_SOURCES = ("model", "graphs", "data", "draw", "density", "exact")
REASON_LENGTH = 110
SAMPLING = {"chains": 2, "cores": 1, "compute_convergence_checks": False}


class Outcome(NamedTuple):
    seed: int
    verdict: str
    reason: str
    description: str
    redraws: int
    seconds: dict
    comparison: Comparison | None = None
    details: str = ""

    def __str__(self):
        figures = "-"
        if found := self.comparison:
            figures = (
                f"{found.errors.parameter:5.2f} sd  ×{found.spread:.2f}  "
                f"unvisited {found.errors.unvisited:.3f}  "
                f"p {found.errors.probability:.3f}  R-hat {found.r_hat:.3f}  "
                f"ESS {found.effective_draws:4.0f}"
            )
        reason = f" ({' '.join(self.reason.split())})" if self.reason else ""
        return (
            f"{self.seed:4} {self.verdict:6}{reason} | {figures} | "
            f"{sum(self.seconds.values()):.0f} s | {self.description}"
        )


def _twin(seed, redraws):
    return draw_twin(np.random.default_rng([seed, redraws]))


def twin_with_answer(seed, cache=None):
    """The seed's first twin whose exact answer is assured, that answer, and the redraws."""
    if cache:
        sources = [Path(__file__).with_name(f"twin_{name}.py") for name in ANSWER_SOURCES]
        version = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
        path = Path(cache) / f"{version}-{np.__version__}-{seed}.pickle"
        if path.exists():
            exact, redraws = pickle.loads(path.read_bytes())
            return _twin(seed, redraws), exact, redraws
    for redraws in itertools.count():
        twin = _twin(seed, redraws)
        try:
            exact = exact_posterior(twin, np.random.default_rng([seed, redraws, 1]))
        except Unassured:
            continue
        if cache:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps((exact, redraws)))
        return twin, exact, redraws


def draws_of(twin, idata):
    """Of shape (chains, draws, columns)."""
    arrays = [idata["posterior"][parameter.name].to_numpy() for parameter in twin.parameters]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=-1)


def label_tables(twin, idata, model):
    return [
        np.eye(layer.n_states)[layer.known]
        if layer.form == "observed"
        else pmhi.label_probabilities(
            idata, model=model, var_name=layer.name, progressbar=False
        ).to_numpy()
        for layer in twin.layers
    ]


def _alarms(caught):
    """A warning that the model fits badly is no alarm about the computing."""
    return [
        str(warning.message)[:REASON_LENGTH]
        for warning in caught
        if issubclass(warning.category, pmhi.ReliabilityWarning)
        and "MisfitWarning" not in [base.__name__ for base in warning.category.__mro__]
    ]


def _well_started(twin, exact):
    """Options that start each chain in the heaviest mode."""
    start = twin.values(exact.modes[0].mean(axis=0))
    return {"initvals": {p.name: start[p.name] for p in twin.parameters}, "init": "adapt_diag"}


@threadpool_limits.wrap(1)
def judge(seed, cache=None, narrow=False, laplace=False):
    """With `narrow`, the exact solver on the narrow graph is judged in place of the sampler."""
    seconds, clock = {}, [time.perf_counter()]

    def lap(stage):
        clock.append(time.perf_counter())
        seconds[stage] = clock[-1] - clock[-2]

    twin, exact, redraws = twin_with_answer(seed, cache)
    lap("exact")
    description, first = twin.description, twin.layers[0]
    options = _well_started(twin, exact) if narrow else {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = build_model(twin, narrow)
            plan = pmhi.plan(model=model, var_name=first.name)
            description += f" [{plan.prior}]"
            assert narrow or plan.labels == ("observed" if first.form == "observed" else "sample")
            lap("build")
            fit = pmhi.fit_laplace if laplace else partial(pm.sample, **SAMPLING, **options)
            idata = fit(model=model, random_seed=seed, progressbar=False)
            lap("sample")
            tables = label_tables(twin, idata, model)
            lap("labels")
        except Exception as error:
            lap("failing")
            verdict = "unassured" if "cannot be assured" in str(error) else "loud"
            verdict = verdict if isinstance(error, ValueError) else "CRASH"
            reason = f"{type(error).__name__}: {error}"[:REASON_LENGTH]
            return Outcome(
                seed, verdict, reason, description, redraws, seconds, None, traceback.format_exc()
            )
    draws = draws_of(twin, idata)
    comparison = compare(twin, exact, draws.reshape(2, -1, draws.shape[-1]), tables)
    lap("compare")
    messages = dict.fromkeys(f"{w.category.__name__}: {w.message}" for w in caught)
    details = "\n".join([str(plan), *map(str, twin.parameters), comparison.details, *messages])
    decide = comparison.verdict_as_approximation if laplace else comparison.verdict
    verdict, reason = decide(_alarms(caught))
    return Outcome(seed, verdict, reason, description, redraws, seconds, comparison, details)


def _silence_logs():
    logging.disable(logging.WARNING)


def _outcomes(seeds, jobs, run):
    if jobs == 1:
        _silence_logs()
        yield from map(run, seeds)
        return
    with ProcessPoolExecutor(jobs, initializer=_silence_logs) as pool:
        for future in as_completed([pool.submit(run, seed) for seed in seeds]):
            yield future.result()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("first", type=int, nargs="?", help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="one past the last seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="these seeds, in place of a range")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--cache", type=Path, help="a folder that keeps exact answers between runs")
    parser.add_argument("--narrow", action="store_true", help="skips the really wide graphs")
    parser.add_argument("--laplace", action="store_true", help="judges fit_laplace")
    options = parser.parse_args()
    if (options.first is None) == (options.seeds is None):
        parser.error("give a seed, a range or --seeds")
    seeds = options.seeds or range(options.first, options.stop or options.first + 1)
    if options.narrow:
        twins = {seed: twin_with_answer(seed, options.cache)[0] for seed in seeds}
        seeds = [seed for seed, twin in twins.items() if twin.layers[0].pinned is None]
    run = partial(judge, cache=options.cache, narrow=options.narrow, laplace=options.laplace)

    counts, seconds, redraws, errors = Counter(), Counter(), 0, {}
    for outcome in _outcomes(seeds, options.jobs, run):
        print(outcome, *[outcome.details] * (len(seeds) == 1), sep="\n", flush=True)
        counts[outcome.verdict] += 1
        seconds.update(outcome.seconds)
        redraws += outcome.redraws
        if found := outcome.comparison:
            row = found.errors.parameter, found.spread, found.errors.probability
            errors.setdefault("loud" if outcome.verdict == "loud" else "quiet", []).append(row)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS), f"of {len(seeds)}")
    for kind, rows in errors.items():
        quantiles = np.quantile(rows, [0.5, 0.9, 1], axis=0).T.round(2)
        print(f"{len(rows)} {kind}; median, 90% and worst of means, sds, labels:", *quantiles)
    print(f"{redraws} models redrawn before sampling, for want of an assured exact answer")
    print("seconds a seed:", ", ".join(f"{k} {v / len(seeds):.1f}" for k, v in seconds.items()))
    return int(counts["SILENT"] + counts["CRASH"] > 0)


if __name__ == "__main__":
    sys.exit(main())

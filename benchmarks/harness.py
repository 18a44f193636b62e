"""Timing, peak memory and Markdown tables."""

import logging
import re
import subprocess
import sys
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr


def quiet():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def seconds(call, repeats=1):
    """The median time of the call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def warm_seconds(call, repeats=5):
    call()
    return seconds(call, repeats)


def _resident(field):
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def seconds_and_megabytes(call):
    """The time of one call, and how far it raised the resident memory. Needs Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    before, elapsed = _resident("VmRSS"), seconds(call)
    return elapsed, _resident("VmHWM") - before


def run_script(source, **options):
    """Run Python code in a new process, and return what it prints."""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def gradient_call(model):
    """The compiled logp and gradient that NUTS calls, at the initial point."""
    function, point = model.logp_dlogp_function(ravel_inputs=True), model.initial_point()
    function.set_extra_values(point)
    compiled = function._pytensor_function
    compiled.trust_input = True
    values = np.concatenate([np.ravel(point[v.name]) for v in model.continuous_value_vars])
    return lambda: compiled(values)


def sample(model, draws=1000, **options):
    """One chain on one core."""
    defaults = {"chains": 1, "cores": 1, "tune": 500}
    return pm.sample(draws, model=model, random_seed=1, progressbar=False, **defaults | options)


def timed_sample(**options):
    """`pm.sample`, and the seconds that its chains spent drawing after their tuning."""
    spans = {}

    def stamp(trace, draw):
        now = time.perf_counter()
        first = now if draw.tuning else spans[draw.chain][0]
        spans[draw.chain] = first, now

    idata = pm.sample(random_seed=1, progressbar=False, callback=stamp, **options)
    return idata, sum(last - first for first, last in spans.values())


def effective_draws_by_chain(idata, names):
    """For each coordinate, summed over chains, since they may number the states differently."""
    posterior = xr.Dataset({name: idata["posterior"][name] for name in names})
    found = [az.ess(posterior.sel(chain=[chain])) for chain in posterior.chain.values]
    return np.concatenate([np.ravel(sum(ess[name].values for ess in found)) for name in names])


def effective_draws(idata, name):
    """Of the slowest coordinate, up to sign."""
    return float(az.ess(abs(idata["posterior"][name]).to_dataset())[name].min())


def sampling_seconds(idata):
    """Tuning and drawing, without compiling."""
    return idata["posterior"].attrs["sampling_time"]


def draws_per_second(idata, name):
    return effective_draws(idata, name) / sampling_seconds(idata)


def number(value):
    """Three significant digits, without an exponent."""
    return (
        f"{value:,.0f}"
        if value >= 100
        else np.format_float_positional(value, 3, fractional=False, trim="-")
    )


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))

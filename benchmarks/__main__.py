"""Time everything, and print the tables of docs/performance.md.

python -m benchmarks                       # about 40 minutes
python -m benchmarks peers elimination     # one part, or some of its cases
"""

import argparse
import platform
from pathlib import Path

import matplotlib
import pymc as pm

from benchmarks import harness, interfaces, jobs, kinds, peers, scaling, workflows

PARTS = {
    part.__name__.removeprefix("benchmarks."): part
    for part in (jobs, interfaces, kinds, peers, scaling, workflows)
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("part", nargs="?", choices=PARTS)
parser.add_argument("cases", nargs="*")
parser.add_argument("--data", type=Path, help="the folder of public data for the jobs")
options = parser.parse_args()
matplotlib.use("Agg")
harness.quiet()
print(f"PyMC {pm.__version__}, Python {platform.python_version()}")
for name in [options.part] if options.part else PARTS:
    PARTS[name].run(options.cases, *[options.data] * (name == "jobs"))

"""Questions about PyTensor graphs, answered without waiting for a compiler."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import PointFunc, constant_fold
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.type import RandomType

from pymc_hidden_ising.distributions.pytensor_internals import without_traces
from pymc_hidden_ising.tape.linker import TAPE, suits_a_tape

Tensor: TypeAlias = pt.TensorVariable
Model: TypeAlias = pm.Model
Point: TypeAlias = dict[str, np.ndarray]
Made = TypeVar("Made")

NUMPY = Mode(linker="py", optimizer="fast_compile")


def _quietly(function: Callable, *values: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*values)


def numpy_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], rewrite: bool = True, **options: Any
) -> Callable:
    """A function that runs on NumPy: ready in milliseconds, and slower per call.

    Without `rewrite` it is ready sooner still, but computes whatever only lends its shape.
    """
    mode = NUMPY if rewrite else Mode("py", RewriteDatabaseQuery(include=["minimum_compile"]))
    with pytensor.config.change_flags(cxx=""):  # or a Scan, as in LKJ's draws, compiles its body
        function = compile_graph(
            list(inputs), without_traces(outputs), mode=mode, on_unused_input="ignore", **options
        )
    return partial(_quietly, function)


def quickest(make: Callable[..., Made], options: dict[str, Any], function_of: Callable) -> Made:
    """What `make(**options)` compiles: as a tape, unless a mode is given or the graph needs more.

    The mode None is PyTensor's default compiler.

    PyTensor's fastmath would let code that is fresh from the compiler sum in another order than
    the same code from its cache, and a seed would not fix the draws.
    """
    if "mode" not in options and suits_a_tape(function_of(made := make(mode=TAPE, **options))):
        return made
    with pytensor.config.change_flags(numba__fastmath=False):
        return make(**options)


def quick_function(
    model: Model | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any
) -> Any:
    """A function for many calls, which checks parameters if the model does."""
    make = partial(compile_graph, list(inputs), without_traces(outputs), on_unused_input="ignore")
    with model or nullcontext():
        return quickest(make, options, lambda function: function)


def point_function(model: Model, outputs: Sequence[Tensor], **options: Any) -> PointFunc:
    """A `quick_function` of a whole point, for outputs in terms of the value variables."""
    return PointFunc(quick_function(model, model.value_vars, outputs, **options))


def values_behind(model: Model, graphs: Iterable[Tensor]) -> list[Tensor]:
    """The free variables' values that the graphs read, in the model's order."""
    read = set(graph_inputs(list(graphs)))
    return [value for value in model.value_vars if value in read]


def as_tensor(value: Any) -> Any:
    """Variables of `pymc.dims` without their dims, sparse ones dense, and lists stacked."""
    if isinstance(value, list | tuple) and any(isinstance(item, Variable) for item in value):
        return pt.stack([as_tensor(item) for item in value])
    if isinstance(value, Variable) and hasattr(value, "toarray"):
        return value.toarray()
    return value.values if isinstance(value, Variable) and hasattr(value, "dims") else value


def evaluate(variable: Tensor) -> np.ndarray:
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value()
    return numpy_function([], [variable])()[0]


def graph_input(array: np.ndarray) -> Tensor:
    """A shared variable, since a constant would tie PyTensor's cache to one graph.

    Some versions of nutpie need every shared variable to have a name of its own.
    """
    return pytensor.shared(array, name=f"coupling_{uuid4().hex}", borrow=True)


def kind_of(variable: Tensor) -> Literal["constant", "data", "random"]:
    """Whether a value is fixed for good, fixed until `pm.set_data`, or a model's unknown."""
    roots = [root for root in graph_inputs([variable]) if not isinstance(root, Constant)]
    if any(not isinstance(r, SharedVariable) or isinstance(r.type, RandomType) for r in roots):
        return "random"
    return "data" if roots else "constant"


def shape_of(variable: Tensor) -> tuple[int, ...]:
    """A variable's shape with the model's present data."""
    if None not in variable.type.shape:
        return variable.type.shape
    folded = constant_fold(list(variable.shape), raise_not_constant=False)
    return tuple(int(evaluate(length) if hasattr(length, "type") else length) for length in folded)


def unless_changed(result: Tensor, data: Tensor, message: str) -> Tensor:
    """`result`, raising an error if `pm.set_data` later changes what it was derived from."""
    return CheckAndRaise(ValueError, message)(result, pt.eq(data, evaluate(data)).all())


def current_model(model: Model) -> Model:
    model = pm.Model.get_context(error_if_none=False) if model is None else model
    if model is None:
        raise TypeError("Pass the model as model=..., or make the call inside its `with` block.")
    return model


def given_data(model: Model, outputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The free variables that `outputs` read, and `outputs` with the observed ones filled in."""
    data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    read = set(ancestors(outputs, blockers=model.basic_RVs))
    filled = {rv: rv.type.filter_variable(value) for rv, value in data.items() if rv in read}
    free = [rv for rv in model.free_RVs if rv in read]
    # Free variables become inputs first, since replacing an ancestor of one would copy it.
    inputs = [rv.type(name=rv.name) for rv in free]
    replacements = {**dict(zip(free, inputs, strict=True)), **filled}
    return inputs, substitute(outputs, replacements)


def substitute(outputs: Sequence[Tensor], replacements: dict[Tensor, Tensor]) -> list[Tensor]:
    """Copies of `outputs` that read the replacements, and nothing behind what they replace."""
    unchanged = [replacements.get(output, output) for output in outputs]
    return graph_replace(unchanged, replacements, strict=False) if replacements else unchanged


def starting_values(model: Model, strategy: str | None = None) -> Callable[[], dict[str, Any]]:
    """A function giving the free variables' initial values by name, or prior draws for "prior"."""
    rvs = model.free_RVs
    values = make_initial_point_expression(
        free_rvs=rvs,
        rvs_to_transforms={},
        initval_strategies=dict.fromkeys(rvs, strategy)
        if strategy
        else model.rvs_to_initial_values,
    )
    function = numpy_function([], values, random_seed=0)
    return lambda: {rv.name: value for rv, value in zip(rvs, function(), strict=True)}


def starting_point(model: Model, rvs: Sequence[Tensor], given: Point | None = None) -> Point:
    """These variables on a sampler's scale, at the `given` values or else at their initial ones."""
    graphs = make_initial_point_expression(
        free_rvs=rvs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={rv: given[rv.name] for rv in rvs}
        if given
        else model.rvs_to_initial_values,
        return_transformed=True,
    )
    found = numpy_function([], graphs, rewrite=not given, random_seed=0)()
    return {model.rvs_to_values[rv].name: np.asarray(x) for rv, x in zip(rvs, found, strict=True)}

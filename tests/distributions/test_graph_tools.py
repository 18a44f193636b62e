import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_hidden_ising.distributions.graph_tools import numpy_function


def test_slices_of_unknown_length_do_not_multiply_stack_traces():
    x = pt.matrix()
    function = numpy_function([x], [(x * k)[:, :][:, k] for k in range(7)])
    np.testing.assert_array_equal(function(np.ones((1, 7))), np.arange(7)[:, None])
    graph = ancestors(function.args[0].maker.fgraph.outputs)
    assert max(len(getattr(variable.tag, "trace", [])) for variable in graph) <= 2

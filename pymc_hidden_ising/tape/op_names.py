"""Kinds of Op by name, since PyTensor 2 and 3 differ in which of these exist."""

from pytensor.graph.op import Op

SHAPES = {"Shape", "Shape_i"}
GATHERS = {"AdvancedSubtensor", "AdvancedSubtensor1"}
SCATTERS = {"IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"}
#: These only copy elements of their first input.
MOVERS = GATHERS | {
    "Alloc",
    "Assert",
    "CheckAndRaise",
    "DimShuffle",
    "JoinDims",
    "Repeat",
    "Reshape",
    "SpecifyShape",
    "SplitDims",
    "Subtensor",
    "ViewOp",
}
#: These only name the axes of their input, or forget the names.
RENAMERS = {"XTensorFromTensor", "TensorFromXTensor"}


def op_name(op: Op | None) -> str:
    """The name of an Op's class, or of the one that it applies over batch axes."""
    return type(getattr(op, "core_op", op)).__name__

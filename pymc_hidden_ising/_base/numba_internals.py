"""All that leans on Numba's private names or on its code generator."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.unsafe.ndarray import to_fixed_tuple

__all__ = ["as_pointer", "external_call", "to_fixed_tuple"]


@intrinsic
def as_pointer(_typing: Any, array: Any) -> Any:
    """The address of an array's data. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(signature.args[0])(context, builder, arguments[0]).data

    return numba.types.CPointer(array.dtype)(array), generate


def external_call(symbol: str) -> Callable:
    """Call a C function by name with a tuple of arrays, each passed as a pointer.

    The kernel is then linked, not copied into every function above it and optimised again.
    """

    @intrinsic
    def call(_typing: Any, arrays: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            members = cgutils.unpack_tuple(builder, arguments[0])
            pointers = [
                context.make_array(kind)(context, builder, member).data
                for kind, member in zip(signature.args[0], members, strict=True)
            ]
            kind = ir.FunctionType(ir.IntType(32), [pointer.type for pointer in pointers])
            function = cgutils.get_or_insert_function(builder.module, kind, symbol)
            return builder.call(function, pointers)

        return numba.int32(arrays), generate

    return call

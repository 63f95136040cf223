"""The SIMD vector type, and the operations that LLVM lowers efficiently on every processor at any width."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

I32 = ir.IntType(32)


class SimdVector(types.Type):
    """The Numba type of a vector of `count` lanes of the scalar type `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    """The Numba data model that represents a `SimdVector` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        super().__init__(
            manager, vector_type, ir.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.count)
        )


def get_lane_count(count: Any) -> int:
    """Return the lane count that the Numba type `count` specifies: an integer literal, or a vector to match."""
    if isinstance(count, SimdVector):
        return count.count
    if isinstance(count, types.IntegerLiteral):
        return count.literal_value
    raise TypingError(f"count must be a compile-time constant or a vector, not {count}")


def define_intrinsic(infer_return_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Create a decorator that turns a code generator into a Numba intrinsic.

    Parameters
    ----------
    infer_return_type : callable
        Maps the Numba types of the arguments to the return type.

    Returns
    -------
    callable
        A decorator for `emit(context, builder, signature, *values)`, which returns an LLVM value or None.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            argument_types = signature.args[0].types
            unpacked = cgutils.unpack_tuple(builder, values[0])
            value = emit(context, builder, signature.return_type(*argument_types), *unpacked)
            return context.get_dummy_value() if value is None else value

        def infer_signature(typing_context: Any, *argument_types: Any) -> Any:
            return infer_return_type(*argument_types)(types.StarArgTuple.from_types(argument_types)), generate_code

        infer_signature.__name__ = emit.__name__
        infer_signature.__doc__ = emit.__doc__
        return intrinsic(prefer_literal=True)(infer_signature)

    return decorate


def emit_shuffle(builder: Any, first: Any, second: Any, order: Any) -> Any:
    """Emit a vector of the lanes at the constant indices `order` in the concatenation of `first` and `second`."""
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(order)), order))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: SimdVector) -> Any:
    """Return a vector `value` unchanged; cast a scalar to the lane type of `vector_type` and broadcast it."""
    if isinstance(value_type, SimdVector):
        return value
    empty = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, vector_type.dtype), I32(0))
    return emit_shuffle(builder, first, empty, [0] * vector_type.count)


def emit_element_pointer(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Emit the address of array.flat[index]. The first two arguments of `signature` give their types."""
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(data, [context.cast(builder, index, signature.args[1], types.intp)])


def _emit_comparison(builder: Any, dtype: Any, relation: str, left: Any, right: Any) -> Any:
    """Emit the lane-wise comparison `relation`, such as "<", for lanes of `dtype`. NaN compares false."""
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(relation, left, right)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(relation, left, right)


def emit_intrinsic_call(builder: Any, name: str, *values: Any, return_type: Any = None) -> Any:
    """Emit a call of the LLVM intrinsic `name`. `return_type` defaults to the type of the first of `values`."""
    function_type = ir.FunctionType(return_type or values[0].type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def _define_operator(symbol: Any, instructions: tuple[str, str, str] | str) -> None:
    """Overload the operator `symbol` for a vector on the left and a vector or scalar on the right.

    `instructions` is a comparison such as "<", or the builder methods for signed, unsigned and float lanes.
    """

    @infer_global(symbol)
    class Template(AbstractTemplate):
        def generic(self, argument_types: Any, keywords: Any) -> Any:
            left, right = argument_types
            if isinstance(left, SimdVector) and (right == left or isinstance(right, types.Number)):
                return (SimdVector(types.boolean, left.count) if isinstance(instructions, str) else left)(left, right)
            return None

    @lower_builtin(symbol, SimdVector, SimdVector)
    @lower_builtin(symbol, SimdVector, types.Number)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = signature.args[0].dtype
        right = _emit_broadcast(context, builder, values[1], signature.args[1], signature.args[0])
        if isinstance(instructions, str):
            return _emit_comparison(builder, dtype, instructions, values[0], right)
        signed_name, unsigned_name, float_name = instructions
        if isinstance(dtype, types.Float):
            return getattr(builder, float_name)(values[0], right)
        name = signed_name if dtype.signed else unsigned_name
        return getattr(builder, name)(values[0], right)


_OPERATORS: dict[Any, tuple[str, str, str] | str] = {
    operator.add: ("add", "add", "fadd"),
    operator.iadd: ("add", "add", "fadd"),
    operator.sub: ("sub", "sub", "fsub"),
    operator.mul: ("mul", "mul", "fmul"),
    operator.truediv: ("", "", "fdiv"),
    operator.and_: ("and_", "and_", ""),
    operator.or_: ("or_", "or_", ""),
    operator.lshift: ("shl", "shl", ""),
    operator.rshift: ("ashr", "lshr", ""),
    operator.lt: "<",
    operator.gt: ">",
    operator.ge: ">=",
}
for _symbol, _instructions in _OPERATORS.items():
    _define_operator(_symbol, _instructions)


@define_intrinsic(lambda array, index: array.dtype)
def load_scalar(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Return array.flat[index], without wraparound of negative indices."""
    return builder.load(emit_element_pointer(context, builder, signature, array, index))


@define_intrinsic(lambda array, index, value: types.none)
def store(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> None:
    """Write the vector or scalar `value` starting at array.flat[index]."""
    dtype = signature.args[0].dtype
    value_type = signature.args[2]
    if not isinstance(value_type, SimdVector):
        value = context.cast(builder, value, value_type, dtype)
    elif value_type.dtype != dtype:
        raise TypeError(f"cannot store {value_type} in an array of {dtype}")
    address = emit_element_pointer(context, builder, signature, array, index)
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


@define_intrinsic(lambda array, index, count: SimdVector(array.dtype, get_lane_count(count)))
def load(context: Any, builder: Any, signature: Any, array: Any, index: Any, count: Any) -> Any:
    """Load a vector of `count` lanes starting at array.flat[index]."""
    pointer = context.get_value_type(signature.return_type).as_pointer()
    return builder.load(
        builder.bitcast(emit_element_pointer(context, builder, signature, array, index), pointer), align=1
    )


@define_intrinsic(lambda value, count: SimdVector(value, get_lane_count(count)))
def splat(context: Any, builder: Any, signature: Any, value: Any, count: Any) -> Any:
    """Return a vector of `count` copies of the scalar `value`, whose type becomes the lane type."""
    return _emit_broadcast(context, builder, value, signature.args[0], signature.return_type)


def _get_dtype(value_type: Any) -> Any:
    """Return the Numba scalar type of `value_type`: a scalar class such as np.int16, an array or a vector."""
    return value_type.instance_type if isinstance(value_type, types.NumberClass) else value_type.dtype


@define_intrinsic(lambda vector_type, dtype: SimdVector(_get_dtype(dtype), vector_type.count))
def cast(context: Any, builder: Any, signature: Any, value: Any, dtype: Any) -> Any:
    """Convert each lane of `value` as C does. `dtype` is a scalar type, or an array or vector whose type to match."""
    source = signature.args[0].dtype
    target = signature.return_type.dtype
    is_widening = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        convert = (builder.fpext if is_widening else builder.fptrunc) if target in types.real_domain else builder.fptosi
    elif isinstance(target, types.Float):
        convert = builder.sitofp if source.signed else builder.uitofp
    else:
        convert = (builder.sext if source.signed else builder.zext) if is_widening else builder.trunc
    return convert(value, context.get_value_type(signature.return_type))


def _infer_view_type(vector_type: SimdVector, dtype: Any) -> SimdVector:
    """Return the type of a vector with the total bit width of `vector_type`, and lanes of the scalar class `dtype`."""
    return SimdVector(
        dtype.instance_type, vector_type.count * vector_type.dtype.bitwidth // dtype.instance_type.bitwidth
    )


@define_intrinsic(_infer_view_type)
def view(context: Any, builder: Any, signature: Any, value: Any, dtype: Any) -> Any:
    """Reinterpret the bits of `value` as lanes of `dtype`."""
    return builder.bitcast(value, context.get_value_type(signature.return_type))


@define_intrinsic(
    lambda mask, if_true, if_false: if_true if isinstance(if_true, SimdVector) else SimdVector(if_true, mask.count)
)
def select(context: Any, builder: Any, signature: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` in the lanes where `mask` is set, and `if_false` elsewhere. Either may be a scalar."""
    if_true = _emit_broadcast(context, builder, if_true, signature.args[1], signature.return_type)
    return builder.select(
        mask, if_true, _emit_broadcast(context, builder, if_false, signature.args[2], signature.return_type)
    )


def _define_extremum(relation: str) -> Any:
    """Define an intrinsic that returns `left` in lanes where `left <relation> right` holds, otherwise `right`."""

    def emit_selection(context: Any, builder: Any, signature: Any, left: Any, right: Any) -> Any:
        right = _emit_broadcast(context, builder, right, signature.args[1], signature.return_type)
        return builder.select(
            _emit_comparison(builder, signature.return_type.dtype, relation, left, right), left, right
        )

    return define_intrinsic(lambda left, right: left)(emit_selection)


minimum = _define_extremum("<")
maximum = _define_extremum(">")


@define_intrinsic(lambda vector_type: vector_type)
def absolute(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    """Return the absolute value of each lane of the signed integer vector `value`."""
    zero = ir.Constant(value.type, None)
    return builder.select(builder.icmp_signed("<", value, zero), builder.sub(zero, value), value)


@define_intrinsic(lambda vector_type: vector_type)
def sqrt(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    """Return the square root of each lane of the float vector `value`."""
    vector_type = signature.return_type
    return emit_intrinsic_call(builder, f"llvm.sqrt.v{vector_type.count}f{vector_type.dtype.bitwidth}", value)


@define_intrinsic(lambda mask: types.int64)
def to_bitmask(context: Any, builder: Any, signature: Any, mask: Any) -> Any:
    """Pack the boolean vector `mask` into an int64, with lane 0 in bit 0."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@define_intrinsic(lambda bits: bits)
def count_bits(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the number of set bits in the integer `bits`."""
    return builder.ctpop(bits)


@define_intrinsic(lambda bits: bits)
def count_trailing_zeros(context: Any, builder: Any, signature: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit in the integer `bits`."""
    return builder.cttz(bits, cgutils.false_bit)

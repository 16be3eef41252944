"""A plan as a value in Numba's compiled functions. Its calls go through `plans/caller.pyx`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.core.imputils import lower_constant
from numba.core.registry import cpu_target
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    signature,
)
from numba.extending import NativeValue, box, lower_builtin, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from ..plans.caller import dtype_text
from ..plans.public import Plan

ACTIONS = {"Start": 0, "__call__": 1, "Wait": 2, "Test": 3}  # as in caller.pxd
CALL, ACQUIRE, RELEASE = 4, 3, 4  # the places of functions in our handle, and in Numba's NRT API

WORD, POINTER = ir.IntType(64), cgutils.voidptr_t
OPERAND = ir.LiteralStructType([POINTER, POINTER, WORD, POINTER, POINTER, WORD, POINTER])
CALL_TYPE = ir.FunctionType(ir.IntType(32), [POINTER, WORD, WORD, POINTER, POINTER, POINTER])

_constants: list[Plan] = []  # whose addresses are in compiled code, which Numba never unloads


class PlanType(types.Callable):
    def get_call_type(self, context: Any, given: Any, named: Any) -> Any:
        return _signature("__call__", given, named)

    def get_call_signatures(self) -> Any:
        return [], True

    def get_impl_key(self, _: Any) -> str:
        return "Plan.__call__"


PLAN = PlanType("transports.Plan")


def _signature(method: str, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if named or (given and method in ("Wait", "Test")):
        raise errors.TypingError(f"in compiled code, {method} takes no such argument")
    for each in given:
        _check_type(each)
    return signature(
        types.boolean if method in ("Wait", "Test") else types.none, *given, recvr=PLAN
    )


def _check_type(kind: Any) -> None:
    if isinstance(kind, types.BaseTuple):
        for each in kind:
            _check_type(each)
    elif not isinstance(kind, types.Array | types.NoneType):
        raise errors.TypingError(f"a step takes arrays, tuples of arrays and None, got {kind}")


@infer_getattr
class PlanAttributes(AttributeTemplate):
    key = PLAN

    def generic_resolve(self, _: Any, method: str) -> Any:
        if method not in ACTIONS:
            return None

        class Method(AbstractTemplate):
            key = f"Plan.{method}"

            def generic(self, given: Any, named: Any) -> Any:
                return _signature(method, given, named)

        return types.BoundFunction(Method, PLAN)


@register_model(PlanType)
class PlanModel(models.StructModel):
    """The plan's handle, and a counted reference to the plan."""

    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("handle", types.voidptr), ("meminfo", types.MemInfoPointer(types.voidptr))]
        super().__init__(manager, kind, [*members, ("plan", types.pyobject)])


@unbox(PlanType)
def _unbox(kind: Any, plan: Any, c: Any) -> Any:
    value = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    address = c.pyapi.object_getattr_string(plan, "table")
    has_failed = cgutils.is_null(c.builder, address)
    with cgutils.if_likely(c.builder, c.builder.not_(has_failed)):
        value.handle = c.pyapi.long_as_voidptr(address)
        c.pyapi.decref(address)
        value.meminfo = c.pyapi.nrt_meminfo_new_from_pyobject(value.handle, plan)
        value.plan = plan
    return NativeValue(value._getvalue(), is_error=has_failed)


@box(PlanType)
def _box(kind: Any, given: Any, c: Any) -> Any:
    plan = cgutils.create_struct_proxy(kind)(c.context, c.builder, given).plan
    c.pyapi.incref(plan)
    c.context.nrt.decref(c.builder, kind, given)
    return plan


@lower_constant(PlanType)
def _constant(context: Any, builder: Any, kind: Any, plan: Plan) -> Any:
    _constants.append(plan)
    value = cgutils.create_struct_proxy(kind)(context, builder)
    value.handle = context.add_dynamic_addr(builder, plan.table, info="a plan's table")
    address = context.add_dynamic_addr(builder, id(plan), info="a plan")
    value.plan = builder.bitcast(address, value.plan.type)
    return value._getvalue()


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> Iterator[Any]:
    """An `Operand` of caller.pxd for each array, also within tuples."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, types.BaseTuple):
            yield from _operands(context, builder, kind, cgutils.unpack_tuple(builder, value))
        elif isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            fields = [
                array.data,
                context.insert_const_string(builder.module, dtype_text(as_dtype(kind.dtype))),
                WORD(kind.ndim),
                cgutils.alloca_once_value(builder, array.shape),
                cgutils.alloca_once_value(builder, array.strides),
                WORD(int(not kind.mutable)),
                array.meminfo,
            ]
            fields = [builder.bitcast(*pair) for pair in zip(fields, OPERAND, strict=True)]
            yield cgutils.make_anonymous_struct(builder, fields, OPERAND)


def _function(builder: Any, table: Any, place: int) -> Any:
    """An entry of a C struct of pointers."""
    return builder.load(cgutils.gep(builder, builder.bitcast(table, POINTER.as_pointer()), place))


def _lower(method: str, context: Any, builder: Any, sig: Any, values: Any) -> Any:
    handle = cgutils.create_struct_proxy(PLAN)(context, builder, values[0]).handle
    operands = list(_operands(context, builder, sig.args[1:], values[1:]))
    listed = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, operands, OPERAND))
    runtime = context.nrt.get_nrt_api(builder)
    counting = [_function(builder, runtime, place) for place in (ACQUIRE, RELEASE)]
    call = builder.bitcast(_function(builder, handle, CALL), CALL_TYPE.as_pointer())
    how = WORD(ACTIONS[method]), WORD(len(operands)), builder.bitcast(listed, POINTER)
    answer = builder.call(call, [handle, *how, *counting])
    with cgutils.if_unlikely(builder, builder.icmp_signed("<", answer, answer.type(0))):
        context.call_conv.return_exc(builder)  # which the call has set
    if sig.return_type == types.none:
        return context.get_dummy_value()
    return builder.icmp_signed(">", answer, answer.type(0))


for _method in ACTIONS:
    lower_builtin(f"Plan.{_method}", PLAN, types.VarArg(types.Any))(partial(_lower, _method))

Plan._numba_type_ = PLAN  # type: ignore[attr-defined]
# A plan that is a global turns up while its function is being compiled.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()

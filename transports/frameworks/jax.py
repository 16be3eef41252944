"""`apply` as a linear primitive of JAX. Compiled, it is a custom call in place, on XLA's stream."""

from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from convertor import copy
from convertor.memory.array import Array, contiguous
from convertor.messages.allocating import new_array
from convertor.messages.arrays import as_array

from ..plans.application import Library, Strides, nested
from ..plans.public import Plan
from .linear import Linear, check_threads
from .xla import HANDLERS

NAME = "transports_apply"

check_threads("JAX")
for _platform, _handler in HANDLERS.items():
    jax.ffi.register_ffi_target(NAME, _handler, platform=_platform)

# XLA reorders independent calls, and drops unused ones. JAX has no public way to declare an ordered
# effect, which prevents both, so this borrows that of its ordered callbacks.
(ORDERED,) = jax.make_jaxpr(lambda: jax.debug.callback(int, ordered=True))().effects
(TOKEN,) = jax.make_jaxpr(jax.lax.create_token)().out_avals

apply_p = Primitive(NAME)
apply_p.multiple_results = True


def apply(plan: Plan, given: tuple[Any, ...]) -> Any:
    application = plan._applied()
    application.check([(each.shape, each.dtype) for each in given])
    return nested(apply_p.bind(*given, linear=Linear.of(plan)), application.nesting)


def _results(plan: Plan) -> list[Any]:
    application = plan._applied()
    own = application.own.arrays()
    return [jax.core.ShapedArray(own[n].shape, own[n].dtype) for n in application.results]


@apply_p.def_effectful_abstract_eval
def _abstract(*_: Any, linear: Linear) -> Any:
    return _results(linear.plan), {ORDERED}


def _new(own: Array, strides: Strides, zeroed: bool, _: Any = None) -> Any:
    """An array of NumPy's or CuPy's, in the memory of another."""
    device = own.pointer.device
    like = np.empty(0) if device is None else device.empty(0, own.pointer, None)
    return new_array(like, own.shape, strides, zeroed, own.dtype)


def _copy(array: Any, strides: Strides) -> Any:
    copy(result := _new(as_array(array, "an array"), strides, False), array)
    return result


@apply_p.def_impl
def _eager(*given: Any, linear: Linear) -> list[Any]:
    """With no compiled call, which would be new for each plan and would keep that alive."""
    application = linear.plan._applied()
    if application.made is not None:
        application = application._replace(strides=None)
    results = application.run(linear.plan, given, Library(_copy, _new))
    return [
        jax.device_put(each, jax.local_devices(backend="cpu")[0])
        if isinstance(each, np.ndarray)
        else jax.dlpack.from_dlpack(each)
        for each in results
    ]


def _wait_for_steps() -> None:
    with suppress(jax.errors.JaxRuntimeError):  # which the results of that computation raise
        jax.effects_barrier()


def _lower(context: Any, *given: Any, linear: Linear) -> list[Any]:
    """The custom call takes and returns the token of the ordered effect."""
    plan = linear.plan
    _check_layout(plan, context.module_context.platforms)
    context.module_context.add_keepalive(linear)
    assert plan._table
    if _wait_for_steps not in plan._table.context.dispatchers:
        plan._table.context.dispatchers.append(_wait_for_steps)
    inner = context.replace(
        avals_in=[TOKEN, *context.avals_in], avals_out=[TOKEN, *context.avals_out]
    )
    lower = mlir.lower_fun(partial(_custom_call, plan))
    token, *results = lower(inner, context.tokens_in.get(ORDERED), *given)
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({ORDERED: token})))
    return list(results)


def _custom_call(plan: Plan, token: Any, *given: Any) -> Any:
    """Each array that the step writes is a result. If it is read too, an operand aliases it."""
    application, results = plan._applied(), _results(plan)
    operands, outputs, aliases = [token, *given], [TOKEN, *results], {}
    places = np.empty(application.own.count, np.int64)  # as xla.pyx reads them
    for at, number in enumerate(application.results, 1):
        places[number] = ~at
        if application.made is None:
            aliases[at] = at
        elif application.zeroed:
            aliases[len(operands)] = at
            operands.append(jnp.zeros(outputs[at].shape, outputs[at].dtype))
    for at, number in enumerate(application.given, 1) if application.made is not None else ():
        places[number] = at
        if application.copies:
            aliases[at] = len(outputs)
            places[number] = ~len(outputs)
            outputs.append(jax.typeof(operands[at]))
    call = jax.ffi.ffi_call(NAME, outputs, has_side_effect=True, input_output_aliases=aliases)
    return call(*operands, places=places, table=np.array([plan.table]))[: 1 + len(results)]


def _check_layout(plan: Plan, platforms: Any) -> None:
    """Refuse a plan that cannot take XLA's buffers, which are in C order and on its platform."""
    application = plan._applied()
    for own in application.own.arrays():
        device = own.pointer.device
        if [*platforms] != ["cpu" if device is None else device.memory] and 0 not in own.shape:
            raise ValueError(
                f"the plan was made for arrays in {own.pointer.place}, but JAX compiles this "
                f"function for {' and '.join(platforms)}; make the plan from JAX's arrays"
            )
        dense = contiguous(own.pointer, own.shape, own.dtype)
        has_fixed_strides = application.made is None and application.strides is not None
        if has_fixed_strides and own.bytes_layout() != dense.bytes_layout():
            raise ValueError("under JAX, the arrays= of an Exchange_init must be C-contiguous")


mlir.register_lowering(apply_p, _lower)


def _dense(values: Any, avals: Any) -> list[Any]:
    """Tangents or cotangents as arrays. A step runs even on zeros, since a peer's may not be."""
    return [
        jnp.zeros(aval.shape, aval.dtype)
        if type(each) is ad.Zero or not _is_inexact(aval)
        else each
        for each, aval in zip(values, avals, strict=True)
    ]


def _is_inexact(aval: Any) -> bool:
    return bool(jnp.issubdtype(aval.dtype, jnp.inexact))


def _jvp(primals: Any, tangents: Any, *, linear: Linear) -> Any:
    linear.check_differentiable()
    results = apply_p.bind(*primals, linear=linear)
    changes = apply_p.bind(*_dense(tangents, primals), linear=linear)
    return results, [
        each if _is_inexact(each) else ad.Zero(jax.typeof(each).to_tangent_aval())
        for each in changes
    ]


def _transpose(cotangents: Any, *given: Any, linear: Linear) -> list[Any]:
    results = apply_p.bind(*_dense(cotangents, _results(linear.plan)), linear=linear.transposed())
    return [
        each if ad.is_undefined_primal(its) and each.size else None
        for each, its in zip(results, given, strict=True)
    ]


def _batch(given: Any, axes: Any, *, linear: Linear) -> Any:
    """One step for each entry, in turn."""
    size = next(
        each.shape[axis] for each, axis in zip(given, axes, strict=True) if axis is not None
    )
    stacked = [
        jnp.broadcast_to(each, (size, *each.shape)) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(given, axes, strict=True)
    ]
    results = jax.lax.map(lambda arrays: apply_p.bind(*arrays, linear=linear), stacked)
    return results, [0] * len(results)


ad.primitive_jvps[apply_p] = _jvp
ad.primitive_transposes[apply_p] = _transpose
batching.primitive_batchers[apply_p] = _batch

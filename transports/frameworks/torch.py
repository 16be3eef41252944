"""`apply` on PyTorch's tensors: a function of autograd's, and an operator for `torch.compile`."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual

from convertor import copy
from convertor.memory.array import Array, contiguous
from convertor.memory.pointer import host_bytes
from convertor.memory.pool import scratch
from convertor.messages.allocating import new_array

from ..plans.application import Application, Library, Strides, nested
from ..plans.plan import named
from ..plans.public import Plan
from .linear import Linear, check_threads

# PyTorch gives host memory of this size back to the system, and fresh pages cost several copies.
POOLED_BYTES = 1 << 20

check_threads("PyTorch")


def apply(plan: Plan, given: tuple[Any, ...]) -> Any:
    nesting = plan._applied().nesting
    return nested(Apply.apply(Linear.of(plan), *given), nesting)


class Apply(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, linear: Linear, *given: Any) -> tuple[Any, ...]:
        context.linear = linear
        return tuple(_run(linear.plan, given))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        linear = context.linear.transposed()
        if torch.is_grad_enabled() or any(map(_has_tangent, gradients)):  # for a higher derivative
            results = Apply.apply(linear, *gradients)
        else:
            results = _run(linear.plan, gradients)
        return None, *_needed(results, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        context.linear.check_differentiable()
        results = Apply.apply(context.linear, *tangents)
        return tuple([t if t.is_floating_point() or t.is_complex() else None for t in results])


def _has_tangent(tensor: Any) -> bool:
    return unpack_dual(tensor).tangent is not None


def _needed(gradients: Sequence[Any], are_needed: Sequence[bool]) -> list[Any]:
    """An empty one is left out, since a route takes empty arrays of any shape."""
    pairs = zip(gradients, are_needed, strict=True)
    return [each if is_needed and each.numel() else None for each, is_needed in pairs]


def _run(plan: Plan, given: Sequence[Any]) -> Sequence[Any]:
    """For a caller that autograd does not watch."""
    application = plan._applied()
    return application.run(plan, given if application.copies else list(map(_plain, given)), TENSORS)


def _plain(tensor: Any) -> Any:
    """One whose memory has its values."""
    return torch.as_tensor(tensor).detach().resolve_conj().resolve_neg()


def _empty(shape: Sequence[int], steps: Sequence[int], dtype: Any, device: Any) -> Any:
    """`torch.empty_strided` without gaps, from our pool if it is large and on the host."""
    nbytes = prod(shape) * dtype.itemsize
    if device.type != "cpu" or nbytes < POOLED_BYTES:
        return torch.empty_strided(shape, steps, dtype=dtype, device=device)
    storage = torch.from_numpy(host_bytes(scratch(None, nbytes), nbytes)).untyped_storage()
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, steps)


def _copy(tensor: Any, strides: Strides) -> Any:
    if type(tensor) is not torch.Tensor:
        tensor = _plain(tensor)
    if strides is not None:
        return new_array(_plain(tensor), tensor.shape, strides).copy_(tensor)
    if tensor.nbytes < POOLED_BYTES or not tensor.is_cpu:
        return tensor.clone()
    steps = torch.empty_like(tensor, device="meta").stride()
    result = _empty(tensor.shape, steps, tensor.dtype, tensor.device)
    copy(result, _plain(tensor))
    return result


def _new(own: Array, strides: Strides, zeroed: bool, _: Any) -> Any:
    strides = strides or contiguous(own.pointer, own.shape, own.dtype).strides
    steps = [stride // own.dtype.itemsize for stride in strides]
    tensor = _empty(own.shape, steps, **_dtype_and_device(own))
    return tensor.zero_() if zeroed else tensor


def _dtype_and_device(own: Array) -> dict[str, Any]:
    """Those of a tensor in the place of one of a plan's arrays."""
    gpu: Any = own.pointer.device
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu.index)
    return {"dtype": getattr(torch, own.dtype.name), "device": device}


TENSORS = Library(_copy, _new)


def traced(plan: Any, arrays: Any) -> Any:
    """`apply` as Dynamo sees it. It guards the plan's name."""
    name = plan._name
    return nested(_operator(_flattened(arrays), name, False), _nesting(name))


def _flattened(arrays: Any) -> list[Any]:
    if isinstance(arrays, list | tuple):
        return [tensor for each in arrays for tensor in _flattened(each)]
    return [] if arrays is None else [arrays]


@torch.compiler.assume_constant_result
def _nesting(name: str) -> tuple[int, ...] | None:
    plan: Plan = named[name]
    return plan._applied().nesting


def _plan(name: str, transposed: bool) -> Plan:
    linear = Linear.of(named[name])
    return (linear.transposed() if transposed else linear).plan


def _keeps_strides(application: Application) -> bool:
    """Whether a result lies as its argument does. The operator makes any other contiguous."""
    return application.made is None and application.strides is None


@torch.library.custom_op("transports::apply", mutates_args=())
def _operator(given: list[torch.Tensor], name: str, transposed: bool) -> list[torch.Tensor]:
    plan = _plan(name, transposed)
    results = _run(plan, given)
    return [each if _keeps_strides(plan._applied()) else each.contiguous() for each in results]


@_operator.register_fake
def _fake(given: list[Any], name: str, transposed: bool) -> list[Any]:
    """It does not make the adjoint, since one rank may compile again alone."""
    application = named[name]._applied()
    if _keeps_strides(application):
        return [torch.empty_like(each) for each in given]
    own = application.own.arrays()
    likes = [own[each] for each in (application.given if transposed else application.results)]
    return [torch.empty(each.shape, **_dtype_and_device(each)) for each in likes]


def _note_forward(ctx: Any, inputs: Any, output: Any) -> None:
    _, ctx.name, ctx.transposed = inputs


def _backward(context: Any, gradients: list[Any]) -> Any:
    results = _operator(gradients, context.name, not context.transposed)
    return _needed(results, context.needs_input_grad[0]), None, None


_operator.register_autograd(_backward, setup_context=_note_forward)
# The compiler then neither drops a call nor reorders two.
_operator.register_effect(torch.library.EffectType.ORDERED)

"""A halo on a tensor; and its forward and backward pass, beside an `autograd.Function` by hand."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import transports

from .frameworks import CUBES, cube
from .halo_peers import world
from .ranks import steps_in_turns
from .timing import Row


def _swapped(first: Any, second: Any) -> Any:
    """The other rank's two slabs. A GPU's go through the host."""
    stack = (
        np.stack if isinstance(first, np.ndarray) else lambda two: torch.stack(two).cpu().numpy()
    )
    sent = stack([first, second])
    world.Sendrecv(sent, 1 - world.rank, recvbuf=(received := np.empty_like(sent)))
    return received if stack is np.stack else torch.from_numpy(received).to(first.device)


class ByHand(torch.autograd.Function):
    """Axis after axis. On the host it slices with NumPy, which is quicker at that."""

    @staticmethod
    def forward(context: Any, g: int, x: Any) -> Any:
        context.g, result = g, x.clone()
        u = result.numpy() if result.is_cpu else result
        u[:, :, :g], u[:, :, -g:] = u[:, :, -2 * g : -g], u[:, :, g : 2 * g]
        u[:, :g], u[:, -g:] = u[:, -2 * g : -g], u[:, g : 2 * g]
        u[:g], u[-g:] = _swapped(u[-2 * g : -g], u[g : 2 * g])
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        g, result = context.g, gradient.clone()
        u = result.numpy() if result.is_cpu else result
        high, low = _swapped(u[:g], u[-g:])
        u[-2 * g : -g] += high
        u[g : 2 * g] += low
        u[:g] = u[-g:] = 0
        for v in u.swapaxes(0, 1), u.swapaxes(0, 2):
            v[-2 * g : -g] += v[:g]
            v[g : 2 * g] += v[-g:]
            v[:g] = v[-g:] = 0
        return None, result


def _both_passes(exchange: Any, x: Any, seed: Any) -> tuple[Any, Any]:
    result = exchange(x)
    return result, *torch.autograd.grad(result, x, seed)


def rows(xp: Any) -> Iterator[Row]:
    cart, in_place = world.Create_cart([2, 1, 1], [True] * 3), []
    for side, depth in CUBES:
        start, case = cube(side, depth, world.rank), f"{side}^3-{depth}"
        x = torch.tensor(start, device="cpu" if xp is np else "cuda", requires_grad=True)
        plan, seed = transports.halo(cart, x, width=depth), x.detach().flip(0)
        exchanges = {"ours": plan.apply, "by hand": partial(ByHand.apply, depth)}
        ways = {name: partial(_both_passes, each, x, seed) for name, each in exchanges.items()}
        if not all(map(torch.equal, ways["ours"](), ways["by hand"]())):
            sys.exit("wrong bytes from PyTorch")
        yield Row(case, "torch", 0, steps_in_turns(xp, ways, 9))
        if side <= 32:
            array = xp.asarray(seed)  # the same memory
            steps = {"tensor": partial(plan, seed), "array": partial(plan, array)}
            in_place.append(Row(case, "step", 0, steps_in_turns(xp, steps)))
    yield from in_place

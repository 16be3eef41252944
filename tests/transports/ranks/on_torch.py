"""`apply` under PyTorch's autograd and its compiler, on the host and on a GPU."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import transports
from tests.support.gradients import PLANS, halo, matrix_of, own_part, transpose
from tests.support.places import needs_cuda
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE
from transports.plans.errors import PlanError

pytestmark = pytest.mark.torch

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def zeros(request):
    return partial(torch.zeros, dtype=torch.float64, device=request.param)


def is_filled(u, offset=0):
    return (u[:, 0] - offset).tolist() == [PREVIOUS, *[RANK] * (len(u) - 2), NEXT]


def like(zeros, values, shape):
    return (zeros(shape) + torch.tensor(values.reshape(shape)).to(zeros(0).device)).requires_grad_()


@pytest.mark.parametrize("make", PLANS)
def test_values_and_gradients_are_those_of_the_serial_program(ring, zeros, make):
    matrix, (plan, shape) = matrix_of(make, ring), make(ring, zeros)
    own, total = own_part(ring, int(np.prod(shape)))
    x, v = np.random.default_rng(0).normal(size=(2, total))
    ours, direction = like(zeros, x[own], shape), like(zeros, v[own], shape).detach()
    result = plan.apply(ours)
    assert np.allclose(result.ravel().tolist(), (matrix @ x)[own_part(ring, result.numel())[0]])
    (first,) = torch.autograd.grad(result.sin().sum(), ours, create_graph=True)
    (second,) = torch.autograd.grad((first * direction).sum(), ours)
    assert np.allclose(first.ravel().tolist(), (matrix.T @ np.cos(matrix @ x))[own])
    assert np.allclose(
        second.ravel().tolist(), (matrix.T @ (-np.sin(matrix @ x) * (matrix @ v)))[own]
    )


class Shared(torch.autograd.Function):
    """A value that all ranks have alike, where each uses a part: its gradient is their sum."""

    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return Summed.apply(gradient)

    @staticmethod
    def jvp(_, tangent):
        return tangent.clone()


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return torch.tensor(MPI.COMM_WORLD.allreduce(x.cpu().numpy()), device=x.device)

    @staticmethod
    def backward(_, gradient):
        return Shared.apply(gradient)

    @staticmethod
    def jvp(_, tangent):
        return Summed.apply(tangent)


@pytest.mark.parametrize("make", [halo, transpose])
def test_gradcheck_to_second_order(ring, zeros, make):
    """It perturbs one element at a time, so all ranks check the function of all their inputs."""
    plan, shape = make(ring, zeros)
    own, total = own_part(ring, int(np.prod(shape)))
    results, outputs = own_part(ring, plan.apply(zeros(shape)).numel())

    def whole(x):
        ours = plan.apply(Shared.apply(x)[own].reshape(shape).sin()).ravel() ** 2
        return Summed.apply(torch.nn.functional.pad(ours, (results.start, outputs - results.stop)))

    torch.manual_seed(0)
    x = like(zeros, np.random.default_rng(0).normal(size=total), (total,))
    assert torch.autograd.gradcheck(whole, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(whole, x)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_with_a_full_graph(ring, zeros, backend):
    if backend == "inductor" and SIZE != 2:
        pytest.skip("it takes many seconds")
    torch.compiler.reset()
    (plan, shape), (other, _) = halo(ring, zeros), transpose(ring, zeros)

    def loss(plan, x, y):
        unused = plan.apply(x + 1)
        a, b = plan.apply(x.sin()), other.apply(y)
        return (a**2).sum() + b.cos().sum() + (0 * unused.detach().sum() if RANK == 0 else 0)

    compiled = torch.compile(loss, fullgraph=True, backend=backend)
    rng = np.random.default_rng(RANK)
    given = [like(zeros, rng.normal(size=each), each) for each in (shape, (1 + RANK, SIZE))]
    for each in plan, plan.adjoint() if backend == "aot_eager" else plan:
        got, wanted = (torch.autograd.grad(f(each, *given), given) for f in (compiled, loss))
        assert all(map(torch.allclose, got, wanted))


def test_a_compiled_function_that_breaks_its_graph_may_make_the_plan(ring, zeros):
    def filled(x):
        ids = [2 * RANK, 2 * RANK + 1, 2 * NEXT]
        return transports.ghosts(ring, x, ids=ids, owned=2).apply(x + RANK)

    assert torch.compile(filled, backend="aot_eager")(zeros(3)).tolist() == [RANK, RANK, NEXT]


def test_large_and_permuted_tensors_keep_their_order_of_axes(ring, zeros):
    u = (zeros(3, 300, 400) + RANK).permute(1, 2, 0).requires_grad_()
    result = transports.halo(ring, u).apply(u)
    assert result.stride() == u.stride() and is_filled(result[..., 0]) and (u == RANK).all()
    result.mul_(2).sum().backward()
    assert u.grad[:3, 0, 0].tolist() == [0, 4, 2]


def test_fields_of_other_dtypes(ring, zeros):
    u, ids = (zeros(4, 1) + RANK).bfloat16().requires_grad_(), (zeros(4, 1) + RANK).int()
    z = ((zeros(4, 1) + RANK) * 1j).requires_grad_()
    a, b, c = transports.halo(ring, u, ids, z).apply(u, ids, z.conj())
    assert is_filled(a) and is_filled(b) and is_filled(-c.imag) and not b.requires_grad
    (a.sum() + c.imag.sum()).backward()
    assert u.grad[:, 0].tolist() == (-z.grad.imag)[:, 0].tolist() == [0, 2, 2, 0]


def test_a_backward_pass_keeps_its_plan_and_sets_nothing_up(ring, zeros):
    u = zeros(4, 1, requires_grad=True)
    loss = transports.halo(ring, u).apply(u).sum()
    gc.collect()
    context = transports.patterns.asking.asker_of(ring).context
    before = context.new_number()
    loss.backward()
    assert u.grad[:, 0].tolist() == [0, 2, 2, 0] and context.new_number() == before + 1
    plan, reference = transports.halo(ring, u), weakref.ref(u)
    del u, loss
    assert reference() is None and plan


def test_what_is_refused(ring, zeros):
    plan = transports.halo(ring, u := zeros(4, 3, requires_grad=True))
    for step in plan, partial(plan, u):
        with pytest.raises(BufferError, match="apply"):
            step()
    for wrong in u[:3], u.float():
        with pytest.raises(ValueError, match="but the plan was made for"):
            plan.apply(wrong)
    plan(v := zeros(4, 3) + RANK)
    assert is_filled(v)
    v.untyped_storage().resize_(0)
    with pytest.raises(BufferError, match="has no memory"):
        plan(v)
    highest = plan.reversed(op="max").apply(u)
    with pytest.raises(ValueError, match="no gradient"):
        highest.sum().backward()


def test_an_error_in_a_step_reaches_the_program(ring, zeros):
    torch.compiler.reset()
    plan = transports.halo(ring, u := zeros(4, 3, requires_grad=True))
    compiled = torch.compile(lambda u: plan.apply(u), fullgraph=True, backend="aot_eager")
    loss = compiled(u).sum()
    loss.item(), ring.Barrier()
    plan._adjoint.Cancel(), plan.Cancel()
    for each in loss.backward, partial(compiled, u), partial(plan.apply, u):
        with pytest.raises(PlanError, match="been cancelled"):
            each()


@needs_cuda
def test_steps_are_on_the_current_stream_and_the_host_does_not_wait(ring):
    u = torch.zeros(4, 1, device="cuda", requires_grad=True)
    plan, stream = transports.halo(ring, u), torch.cuda.Stream()
    for sleep in 0, 10**9:
        torch.cuda.synchronize(), ring.Barrier()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(sleep)
            result = plan.apply(u + RANK)
            (gradient,) = torch.autograd.grad(result.sum(), u)
            assert not (sleep and stream.query())
            assert is_filled(result) and gradient[:, 0].tolist() == [0, 2, 2, 0]

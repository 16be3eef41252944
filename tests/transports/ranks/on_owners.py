"""What tensors and masked arrays have beside their bytes is kept up, or the call is refused."""

import numpy as np
import pytest
from mpi4py import MPI

import convertor
import transports
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cart(wrapped):
    cart = wrapped.Create_cart([SIZE], [True])
    yield cart
    cart.Free()


def restarted(cart, u, save):
    requests = [cart.Recv_init(u, PREVIOUS), cart.Send_init(u.clone(), NEXT)]
    save()
    transports.Prequest.Startall(requests)
    transports.Request.Waitall(requests)


def overlapped(cart, u, save):
    plan = transports.halo(cart, u)
    plan.Start()
    save()
    plan.Wait()


def after(write):
    return lambda cart, u, save: (save(), write(cart, u))


WRITES = {
    "copy": after(lambda c, u: convertor.copy(u[::2], np.ones(3, "f4"))),
    "unpack": after(lambda c, u: convertor.unpack(np.ones(6, "f4"), u, "sum")),
    "take": after(lambda c, u: convertor.unpack(np.ones(2, "f4"), convertor.take(u, [4, 1]))),
    "pack": after(lambda c, u: convertor.pack(np.ones(6, "f4"), u)),
    "view": after(lambda c, u: c.Sendrecv(np.ones(3, "f4"), NEXT, 0, u[::2], PREVIOUS)),
    "contiguous": after(lambda c, u: c.Sendrecv(np.ones(6, "f4"), NEXT, 0, [u, MPI.FLOAT])),
    "collective": after(lambda c, u: c.Allreduce(MPI.IN_PLACE, u)),
    "plan": after(lambda c, u: transports.halo(c, u)()),
    "other arrays": after(lambda c, u: transports.halo(c, u.clone())(u)),
    "persistent": restarted,
    "overlapped": overlapped,
}


@pytest.mark.torch
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_autograd_notices_a_write_to_tensors(cart, torch, write):
    u, weights, losses = torch.ones(6), torch.ones(6, requires_grad=True), []
    write(cart, u, lambda: losses.append((weights * u).sum()))
    with pytest.raises(RuntimeError, match="inplace"):
        losses[0].backward()


@pytest.mark.torch
def test_a_read_leaves_the_version_of_tensors(cart, torch):
    u, got = torch.ones(6), np.zeros(6, "f4")
    convertor.pack(u[::2]), convertor.copy(got, u), cart.Sendrecv(u, NEXT, 0, got)
    cart.Allreduce(u, got), cart.Exchange_init([(u, NEXT)], [(got, PREVIOUS)], arrays=[u, got])()
    assert u._version == 0


@pytest.mark.torch
def test_inference_tensors_have_no_version(cart, torch):
    with torch.inference_mode():
        u = torch.ones(6)
    cart.Allreduce(MPI.IN_PLACE, u)
    assert u.tolist() == [SIZE] * 6


@pytest.mark.torch
def test_tensors_that_are_given_other_data(cart, torch):
    u = torch.zeros(5)
    plan = transports.halo(cart, u)
    by_hand = cart.Exchange_init([(u[1:2], NEXT)], [(u[4:], PREVIOUS)])
    requests = cart.Send_init(u[1:3], NEXT), cart.Recv_init(u, PREVIOUS)
    u.data = torch.arange(5.0)
    for each in plan, by_hand, *requests:
        with pytest.raises(BufferError, match="other data"):
            each.Start()
    plan(u)
    assert u.tolist() == [3, 1, 2, 3, 1]


class Column(np.ma.MaskedArray):
    """Libraries of tables have such subclasses."""


def masked(values=(1.0, 2.0, 3.0, 4.0)):
    """Only the first rank has a masked element."""
    return np.ma.array(values, mask=[False, True, False, False] if RANK == 0 else False).view(
        Column
    )


MASKED = {
    "send": lambda c, u: c.Sendrecv(masked()[::-1], NEXT, 0, u, PREVIOUS),
    "receive": lambda c, u: c.Irecv([np.ma.zeros((4, 2))[:, 0], MPI.DOUBLE], PREVIOUS),
    "collective": lambda c, u: c.Allreduce(masked()[::-1], u),
    "copy": lambda c, u: convertor.copy(u, masked()),
    "take": lambda c, u: convertor.take(masked(), [1]),
    "indices": lambda c, u: convertor.take(u, masked(range(4))),
    "halo": lambda c, u: transports.halo(c, masked()),
    "later step": lambda c, u: transports.halo(c, u)(masked()),
    "piece": lambda c, u: c.Exchange_init([(u, NEXT)], [(masked(), PREVIOUS)]),
    "migrate": lambda c, u: transports.migrate(c, NEXT, masked()),
    "destinations": lambda c, u: transports.migrate(c, masked([0] * 4), u),
    "rows": lambda c, u: transports.ghosts(c, u, rows=masked(range(4)), owners=0, sources=range(4)),
}


@pytest.mark.parametrize("call", MASKED.values(), ids=MASKED)
def test_masks_are_not_lost(cart, call):
    with pytest.raises((TypeError, ValueError), match="lose its mask"):
        call(cart, np.zeros(4))


def test_a_contiguous_masked_array_is_its_data_as_in_mpi4py(comm):
    for count in 4, 5000:
        array = np.ma.array(np.full(count, float(RANK)), mask=True)
        comm.Sendrecv_replace(array, NEXT, 0, PREVIOUS)
        assert (array.data == PREVIOUS).all()


def test_a_plan_on_temporary_copies_is_refused(wrapped):
    u = np.arange(6.0)
    with pytest.raises(ValueError, match=r"temporary copy.*take"):
        wrapped.Exchange_init([(u[[1, 2]], NEXT)], [(u[[4, 5]], PREVIOUS)], arrays=[u])

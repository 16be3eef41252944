"""Trains two convolutions to take the noise out of an image that is split among the ranks.

mpiexec -n 4 python examples/torch_convolution.py
"""

import torch
from blocking import block_of
from mpi4py import MPI
from stopwatch import report

import transports

SHAPE, CHANNELS, STEPS = (150, 97), 4, 10


class SplitConvolution(torch.nn.Conv2d):
    """A 3 x 3 convolution of a rank's block. It is padded with zeros only at the image's edges."""

    def __init__(self, cart, inputs, outputs):
        super().__init__(inputs, outputs, 3, dtype=torch.float64)
        self.cart = cart

    def forward(self, block):
        padded = torch.nn.functional.pad(block, (1, 1, 1, 1))
        # To ask again is cheap. For `torch.compile(fullgraph=True)`, make it beforehand instead.
        halo = transports.halo(self.cart, padded, axes=(1, 2))
        return super().forward(halo.apply(padded))


def trained(comm, device):
    """The weights after all steps, the loss in each, and a function for one more step."""
    cart = transports.wrap(comm).Create_cart(MPI.Compute_dims(comm.size, 2))
    torch.manual_seed(0)  # so that all ranks start with the same image and weights
    clean = torch.outer(*(torch.linspace(0, 9, side).double().sin() for side in SHAPE))
    noisy = clean + 0.2 * torch.randn_like(clean)
    clean, noisy = (image[None, *block_of(cart, SHAPE)].to(device) for image in (clean, noisy))
    layers = SplitConvolution(cart, 1, CHANNELS), SplitConvolution(cart, CHANNELS, 1)
    model = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1]).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        optimizer.zero_grad()
        own = (model(noisy) - clean).square().sum() / (SHAPE[0] * SHAPE[1])
        own.backward()
        for weights in model.parameters():  # every rank has a copy, so their gradients add up
            cart.Allreduce(MPI.IN_PLACE, weights.grad)
        optimizer.step()
        return cart.allreduce(own.item())

    losses = [step() for _ in range(STEPS)]
    return torch.nn.utils.parameters_to_vector(model.parameters()), losses, step


def main():
    world, device = MPI.COMM_WORLD, "cpu"
    torch.set_num_threads(1)  # the ranks share the cores
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(world.Split_type(MPI.COMM_TYPE_SHARED).rank % gpus)
        device = "cuda"
    serial, _, _ = trained(MPI.COMM_SELF, device)
    weights, losses, step = trained(world, device)
    report(torch, torch.allclose(weights, serial, rtol=0, atol=1e-12), {"a step": {device: step}})
    if world.rank == 0:
        print(f"  the loss fell from {losses[0]:.3g} to {losses[-1]:.3g}")


if __name__ == "__main__":
    main()

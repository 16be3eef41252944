"""`apply` under JAX's transformations, on the host and on a GPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import transports
from tests.support.gradients import PLANS, halo, matrix_of, own_part
from tests.support.places import needs_cuda
from tests.support.plans import world
from tests.transports.ranks.on_messages import NEXT, PREVIOUS, RANK, SIZE

pytestmark = pytest.mark.jax

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)], autouse=True)
def platform(request):
    with jax.default_device(jax.devices(request.param)[0]), jax.enable_x64(True):
        yield request.param


def field(offset=0):
    return jnp.full((4, 3), float(RANK + offset))


def is_filled(u, offset=0):
    return (u - offset).tolist() == [[each] * 3 for each in (PREVIOUS, RANK, RANK, NEXT)]


@pytest.mark.parametrize("compiled", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("make", PLANS)
def test_values_and_gradients_are_those_of_the_serial_program(ring, make, compiled):
    matrix, (plan, shape) = matrix_of(make, ring), make(ring, jnp.zeros)
    own, total = own_part(ring, int(np.prod(shape)))
    x, v = np.random.default_rng(0).normal(size=(2, total))
    ours, direction = jnp.asarray(x[own].reshape(shape)), jnp.asarray(v[own].reshape(shape))
    result = compiled(plan.apply)(ours)
    assert result.devices() == ours.devices()
    assert np.allclose(result.ravel(), (matrix @ x)[own_part(ring, result.size)[0]])

    gradient = jax.grad(lambda u: jnp.sin(plan.apply(u)).sum())
    first, second = compiled(lambda u: jax.jvp(gradient, [u], [direction]))(ours)
    again = compiled(jax.grad(lambda u: jnp.vdot(gradient(u), direction)))(ours)
    assert np.allclose(first.ravel(), (matrix.T @ np.cos(matrix @ x))[own])
    wanted = (matrix.T @ (-np.sin(matrix @ x) * (matrix @ v)))[own]
    assert np.allclose(second.ravel(), wanted) and np.allclose(again.ravel(), wanted)


def test_check_grads_to_second_order(ring):
    """Its finite differences move all ranks at once, so its inner products are summed over them."""
    from jax._src import public_test_util
    from jax.test_util import check_grads

    plan, shape = halo(ring, jnp.zeros)

    @jax.jit
    def steps(u):
        step = jax.checkpoint(lambda u, _: (jnp.sin(plan.apply(u))[::-1], None))
        return jax.lax.scan(step, u, length=3)[0]

    local = public_test_util.inner_prod
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(public_test_util, "inner_prod", lambda *two: ring.allreduce(local(*two)))
        check_grads(steps, [jnp.asarray(np.random.default_rng(RANK).normal(size=shape))], order=2)


def test_a_compiled_loop_makes_no_copy(ring):
    plan = transports.halo(ring, u := jnp.zeros((66, 66, 66)) + RANK)
    loop = partial(jax.lax.fori_loop, 0, 3, lambda _, u: plan.apply(u))
    compiled = jax.jit(loop, donate_argnums=0).lower(u).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < u.nbytes // 10
    address = u.unsafe_buffer_pointer()
    result = compiled(u)
    assert result.unsafe_buffer_pointer() == address and result[0, 1, 1] == PREVIOUS


def test_calls_run_in_order_and_none_is_dropped(ring):
    plan = transports.halo(ring, field())

    @jax.jit
    def three(a, b, c):
        slow = (
            a + 0 * jnp.linalg.matrix_power(jnp.eye(200) + 0 * a[0, 0], 50 * (RANK == 0) + 1)[0, 0]
        )
        first, second, third = plan.apply(slow), plan.apply(b), plan.apply(c)
        return (first, third) if RANK == 0 else (third, second, first)

    for _ in range(5):
        results = three(field(10), field(20), field(30))
        plan(u := np.asarray(field(40)).copy()) if results[0].device.platform == "cpu" else None
        eager = plan.apply(field(50))
        assert all(map(is_filled, results, (10, 30) if RANK == 0 else (30, 20, 10)))
        assert is_filled(eager, 50) and (results[0].device.platform != "cpu" or is_filled(u, 40))


def test_a_rank_whose_cotangent_is_zero_still_takes_part(ring):
    plan = transports.halo(ring, field(), field())

    def loss(u, v):
        a, b = plan.apply(u, v)
        return (a if RANK == 0 else b)[0].sum()

    for each in jax.grad(loss, (0, 1)), jax.jit(jax.grad(loss, (0, 1))):
        gradients = each(field(), field())
        assert [g[2, 0] for g in gradients] == [NEXT == 0, NEXT != 0]


def test_fields_of_other_dtypes_and_blocks(ring):
    u, ids, z = field().astype(jnp.bfloat16), jnp.full(4, RANK), field() * 1j
    plan = transports.halo(ring, u, ids, z)
    for each in plan.apply, jax.jit(plan.apply):
        a, b, c = each(u, ids, z)
        assert is_filled(a) and b[0] == PREVIOUS and is_filled(c.imag)
    gradient = jax.jit(jax.grad(lambda u: plan.apply(u, ids, z)[0].astype(float).sum()))(u)
    assert gradient[:, 0].tolist() == [0, 2, 2, 0]

    starts, blocks = [(2 * RANK, 0), (2 * RANK, 10)], [field(1), field(2)]
    plan = transports.halo(ring, blocks, starts=starts, periods=[2 * SIZE, None], width=[1, 0])
    results = jax.jit(plan.apply)(blocks)
    assert type(results) is list and all(map(is_filled, results, (1, 2)))


def test_one_array_for_two_fields_and_a_rank_without_rows(ring):
    x = jnp.arange(3.0) if RANK == 0 else jnp.zeros((0, 7), int)
    plan = transports.route(ring, SIZE - 1, x, x)
    a, b = jax.jit(lambda x: plan.apply(x, x))(x)
    assert a.tolist() == b.tolist() == [0, 1, 2] * (RANK == SIZE - 1) and a.dtype == float


def test_vmap_runs_a_step_for_each_entry(ring):
    plan = transports.halo(ring, field())
    results = jax.jit(jax.vmap(plan.apply, 1))(jnp.stack([field(1), field(2)], 1))
    assert all(map(is_filled, results, (1, 2)))


def test_a_compiled_function_keeps_its_plan_and_the_plan_no_array(ring):
    plan, reference = transports.halo(ring, u := field()), weakref.ref(u)
    compiled = jax.jit(plan.apply).lower(u).compile()
    del plan, u
    gc.collect()
    assert reference() is None and is_filled(transports.halo(ring, field()).apply(field()))
    assert is_filled(compiled(field(1)), 1)


def test_eager_calls_leave_their_plans_to_be_remembered(ring):
    channels = set()
    for _ in range(3):
        plan = transports.halo(ring, field(), width=[(1, 1)])
        assert is_filled(plan.apply(field()))
        channels.add(plan._table.channel)
        del plan
    assert len(channels) == 1


def test_what_is_refused(ring, platform):
    plan = transports.halo(ring, field())
    for step in plan, partial(plan, field()), plan.reversed():
        with pytest.raises(BufferError, match="apply"):
            step()
    for wrong in field()[:3], field().astype("f4"):
        for each in plan.apply, jax.jit(plan.apply):
            with pytest.raises(ValueError, match="but the plan was made for"):
                each(wrong)
    with pytest.raises(ValueError, match=r"make a plan outside jax\.jit"):
        jax.jit(lambda u: transports.halo(ring, u).apply(u))(field())
    highest = plan.reversed(op="max")
    assert jax.jit(highest.apply)(field()).shape == (4, 3)
    with pytest.raises(ValueError, match=r"no gradient: .*'max' is not linear"):
        jax.grad(lambda u: highest.apply(u).sum())(field())
    u = np.zeros((4, 3), order="F")
    listed = world().Exchange_init([(u[0], NEXT)], [(u[1], PREVIOUS)], arrays=[u])
    with pytest.raises(ValueError, match="C-contiguous" if platform == "cpu" else "host memory"):
        jax.jit(listed.apply)(field())


@pytest.mark.parametrize(("end", "text"), [("Cancel", "been cancelled"), ("Free", "been freed")])
def test_an_error_in_a_step_reaches_the_program(ring, end, text):
    plan, slow = transports.halo(ring, u := field()), jnp.ones((500, 500))
    step = partial(jax.jit(lambda m, u: plan.apply(u + 0 * (m @ m @ m)[0, 0])), slow)

    def fail():
        with jax.default_device(u.device), jax.enable_x64(True):
            result = step(u)
            if end == "Cancel":  # which, unlike `Free`, does not wait for the step
                result.block_until_ready(), ring.Barrier()
            getattr(plan, end)()
            assert is_filled(result)
            with pytest.raises(jax.errors.JaxRuntimeError, match=text):
                step(u).block_until_ready()
            assert is_filled(transports.halo(ring, u).apply(u))

    with ThreadPoolExecutor() as threads:  # since JAX's ordered calls then fail in it for good
        threads.submit(fail).result()


def test_on_a_gpu_the_host_does_not_wait(ring, platform):
    if platform == "cpu":
        pytest.skip("needs a stream")
    plan, slow = transports.halo(ring, u := field()), jnp.full((8192, 8192), 2.0**-13)
    step = jax.jit(lambda m, u: plan.apply(u * jnp.linalg.matrix_power(m, 255)[0].sum()))
    step(slow, u).block_until_ready(), ring.Barrier()
    result = step(slow, u)
    assert not result.is_ready()
    assert is_filled(result)

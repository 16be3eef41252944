import pkgutil
from functools import cache

import pytest

import convertor
from convertor.memcpy.copier import Outside
from convertor.memcpy.host import engine
from convertor.memcpy.selection import allowed_modules
from tests.support.places import HOST_PATHS, ROUTES, Route, needs


@pytest.fixture(scope="module")
def route(request):
    """A route. One that names a path prefetches, streams and uses threads from about 1 KiB on."""
    path = request.param.vectors
    if path and path not in engine.paths():
        pytest.skip(f"this processor lacks {path}")
    with pytest.MonkeyPatch.context() as patch:
        if path:
            patch.setenv("CONVERTOR_THREADS", "3")
            engine.use(path, scale=2**14)
        yield request.param
        if path:
            engine.use(engine.paths()[0])


def pytest_generate_tests(metafunc):
    if metafunc.module.__name__.endswith("test_matrix"):
        outside = metafunc.config.getoption("memcpy")
        routes = routes_of(outside) if outside else ROUTES + HOST_PATHS
        metafunc.parametrize("route", routes, indirect=True, scope="module")


def pytest_collection_modifyitems(config, items):
    if config.getoption("memcpy"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("tuned")])
        items[:] = [item for item in items if not item.get_closest_marker("tuned")]


@cache
def routes_of(name):
    if ":" in name:
        copier = pkgutil.resolve_name(name)
        copier = copier() if isinstance(copier, type) else copier
        convertor.memcpy.register(copier)
        name = copier.name
    (module,) = allowed_modules(name)
    if not isinstance(module, Outside):
        raise pytest.UsageError(f"{name} is built in, and is tested without --memcpy")
    module.priority = 1000  # so that `staged` serves only a direction that it lacks
    places, routes = {"host": "host", "cuda": "device", "hip": "device"}, []
    for pair in sorted(module.memories | {pair[::-1] for pair in module.memories}):
        allowed = name if {pair, pair[::-1]} <= module.memories else f"{name},staged"
        route = Route(allowed, *(places[each] for each in pair))
        routes.append(pytest.param(route, id="-".join(route[:3]), marks=needs(*route[1:3])))
    return routes

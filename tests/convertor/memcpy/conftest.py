import pytest

from convertor.memcpy.host import engine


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

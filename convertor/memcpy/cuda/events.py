"""Events that any thread may ask about."""

from cuda.bindings import driver

from ..gpu import events
from .errors import checked


class Event(events.Event):
    """Asked through the driver. In a new thread the runtime would make a context on device 0."""

    _query = staticmethod(lambda event: driver.cuEventQuery(event)[0])
    _wait = staticmethod(lambda event: checked(*driver.cuEventSynchronize(event)))
    _destroy = staticmethod(driver.cuEventDestroy)

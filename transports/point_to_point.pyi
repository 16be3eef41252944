from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from mpi4py import MPI

from .core.request import Prequest, Request

_Result = TypeVar("_Result", covariant=True)
_Status = MPI.Status | None

class _Send(Protocol[_Result]):
    def __call__(self, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> _Result: ...

def blocking_send(send: Callable[..., Any]) -> _Send[None]: ...
def immediate_send(send: Callable[..., Any]) -> _Send[MPI.Request]: ...
def persistent_send(init: Callable[..., Any]) -> _Send[Prequest | MPI.Prequest]: ...
def Recv(
    self: Any,
    buf: Any,
    source: int = ...,
    tag: int = ...,
    status: _Status = None,
    *,
    op: Any = None,
    stream: Any = None,
) -> None: ...
def Irecv(
    self: Any, buf: Any, source: int = ..., tag: int = ..., *, op: Any = None, stream: Any = None
) -> Request | MPI.Request: ...
def Recv_init(
    self: Any, buf: Any, source: int = ..., tag: int = ..., *, op: Any = None, stream: Any = None
) -> Prequest | MPI.Prequest: ...
def Sendrecv(
    self: Any,
    sendbuf: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int = ...,
    recvtag: int = ...,
    status: _Status = None,
    *,
    op: Any = None,
    stream: Any = None,
) -> None: ...
def Sendrecv_replace(
    self: Any,
    buf: Any,
    dest: int,
    sendtag: int = 0,
    source: int = ...,
    recvtag: int = ...,
    status: _Status = None,
    *,
    op: Any = None,
    stream: Any = None,
) -> None: ...
def Isendrecv(
    self: Any,
    sendbuf: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int = ...,
    recvtag: int = ...,
    *,
    stream: Any = None,
) -> Request | MPI.Request: ...
def Isendrecv_replace(
    self: Any,
    buf: Any,
    dest: int,
    sendtag: int = 0,
    source: int = ...,
    recvtag: int = ...,
    *,
    stream: Any = None,
) -> Request | MPI.Request: ...
def Psend_init(
    self: Any,
    buf: Any,
    partitions: int,
    dest: int,
    tag: int = 0,
    info: MPI.Info = ...,
    *,
    stream: Any = None,
) -> Prequest | MPI.Prequest: ...
def Precv_init(
    self: Any,
    buf: Any,
    partitions: int,
    source: int = ...,
    tag: int = ...,
    info: MPI.Info = ...,
    *,
    stream: Any = None,
) -> Prequest | MPI.Prequest: ...
def Mprobe(self: Any, source: int = ..., tag: int = ..., status: _Status = None) -> Message: ...
def Improbe(
    self: Any, source: int = ..., tag: int = ..., status: _Status = None
) -> Message | None: ...

class Message(MPI.Message):
    def Recv(
        self, buf: Any, status: _Status = None, *, op: Any = None, stream: Any = None
    ) -> None: ...
    def Irecv(self, buf: Any, *, op: Any = None, stream: Any = None) -> Request | MPI.Request: ...  # type: ignore[override]

# What type checkers know of the wrapped classes, whose methods are built from a table at run time.
# mypy: disable-error-code="assignment, misc, override"
# pyright: reportIncompatibleMethodOverride=false, reportIncompatibleVariableOverride=false

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar

from mpi4py import MPI

from datatypes.coercion import DatatypeLike

from ..core.argument import Options
from ..core.request import Prequest, Request
from ..plans.listed import Exchange_init as _Exchange_init

_R = TypeVar("_R", covariant=True)
_Explain = TypeVar("_Explain", covariant=True)
_Status: TypeAlias = MPI.Status | None
_Started: TypeAlias = Request | MPI.Request
_Persistent: TypeAlias = Prequest | MPI.Prequest

class _Send(Protocol[_R]):
    def __call__(self, buf: Any, dest: int, tag: int = 0, *, stream: Any = None) -> _R: ...

class _Irecv(Protocol[_R]):
    def __call__(
        self, buf: Any, source: int = ..., tag: int = ..., *, op: Any = None, stream: Any = None
    ) -> _R: ...

class _Bcast(Protocol[_R]):
    def __call__(self, buf: Any, root: int = 0, *, stream: Any = None) -> _R: ...

class _BcastInit(Protocol):
    def __call__(
        self, buf: Any, root: int = 0, info: MPI.Info = ..., *, stream: Any = None
    ) -> _Persistent: ...

class _Rooted(Protocol[_R]):
    def __call__(self, sendbuf: Any, recvbuf: Any, root: int = 0, *, stream: Any = None) -> _R: ...

class _RootedInit(Protocol):
    def __call__(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: MPI.Info = ..., *, stream: Any = None
    ) -> _Persistent: ...

class _All(Protocol[_R]):
    def __call__(self, sendbuf: Any, recvbuf: Any, *, stream: Any = None) -> _R: ...

class _AllInit(Protocol):
    def __call__(
        self, sendbuf: Any, recvbuf: Any, info: MPI.Info = ..., *, stream: Any = None
    ) -> _Persistent: ...

class _Reduce(Protocol[_R]):
    def __call__(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = ..., root: int = 0, *, stream: Any = None
    ) -> _R: ...

class _ReduceInit(Protocol):
    def __call__(
        self,
        sendbuf: Any,
        recvbuf: Any,
        op: MPI.Op = ...,
        root: int = 0,
        info: MPI.Info = ...,
        *,
        stream: Any = None,
    ) -> _Persistent: ...

class _Allreduce(Protocol[_R]):
    def __call__(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = ..., *, stream: Any = None
    ) -> _R: ...

class _AllreduceInit(Protocol):
    def __call__(
        self,
        sendbuf: Any,
        recvbuf: Any,
        op: MPI.Op = ...,
        info: MPI.Info = ...,
        *,
        stream: Any = None,
    ) -> _Persistent: ...

class _ReduceScatter(Protocol[_R]):
    def __call__(
        self,
        sendbuf: Any,
        recvbuf: Any,
        recvcounts: Any = None,
        op: MPI.Op = ...,
        *,
        stream: Any = None,
    ) -> _R: ...

class _ReduceScatterInit(Protocol):
    def __call__(
        self,
        sendbuf: Any,
        recvbuf: Any,
        recvcounts: Any = None,
        op: MPI.Op = ...,
        info: MPI.Info = ...,
        *,
        stream: Any = None,
    ) -> _Persistent: ...

class Message(MPI.Message):
    def Recv(
        self, buf: Any, status: _Status = None, *, op: Any = None, stream: Any = None
    ) -> None: ...
    def Irecv(self, buf: Any, *, op: Any = None, stream: Any = None) -> _Started: ...

class Communicator(MPI.Comm):
    Exchange_init = _Exchange_init
    _options: ClassVar[Options]
    Send: _Send[None]
    Isend: _Send[MPI.Request]
    Send_init: _Send[_Persistent]
    Ssend: _Send[None]
    Issend: _Send[MPI.Request]
    Ssend_init: _Send[_Persistent]
    Bsend: _Send[None]
    Ibsend: _Send[MPI.Request]
    Bsend_init: _Send[_Persistent]
    Rsend: _Send[None]
    Irsend: _Send[MPI.Request]
    Rsend_init: _Send[_Persistent]
    Irecv: _Irecv[_Started]
    Recv_init: _Irecv[_Persistent]
    Bcast: _Bcast[None]
    Ibcast: _Bcast[_Started]
    Bcast_init: _BcastInit
    Gather: _Rooted[None]
    Igather: _Rooted[_Started]
    Gather_init: _RootedInit
    Gatherv: _Rooted[None]
    Igatherv: _Rooted[_Started]
    Gatherv_init: _RootedInit
    Scatter: _Rooted[None]
    Iscatter: _Rooted[_Started]
    Scatter_init: _RootedInit
    Scatterv: _Rooted[None]
    Iscatterv: _Rooted[_Started]
    Scatterv_init: _RootedInit
    Allgather: _All[None]
    Iallgather: _All[_Started]
    Allgather_init: _AllInit
    Allgatherv: _All[None]
    Iallgatherv: _All[_Started]
    Allgatherv_init: _AllInit
    Alltoall: _All[None]
    Ialltoall: _All[_Started]
    Alltoall_init: _AllInit
    Alltoallv: _All[None]
    Ialltoallv: _All[_Started]
    Alltoallv_init: _AllInit
    Alltoallw: _All[None]
    Ialltoallw: _All[_Started]
    Alltoallw_init: _AllInit
    Reduce: _Reduce[None]
    Ireduce: _Reduce[_Started]
    Reduce_init: _ReduceInit
    Allreduce: _Allreduce[None]
    Iallreduce: _Allreduce[_Started]
    Allreduce_init: _AllreduceInit
    Reduce_scatter: _ReduceScatter[None]
    Ireduce_scatter: _ReduceScatter[_Started]
    Reduce_scatter_init: _ReduceScatterInit
    Reduce_scatter_block: _Allreduce[None]
    Ireduce_scatter_block: _Allreduce[_Started]
    Reduce_scatter_block_init: _AllreduceInit
    def Recv(
        self,
        buf: Any,
        source: int = ...,
        tag: int = ...,
        status: _Status = None,
        *,
        op: Any = None,
        stream: Any = None,
    ) -> None: ...
    def Sendrecv(
        self,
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
        self,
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
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = ...,
        recvtag: int = ...,
        *,
        stream: Any = None,
    ) -> _Started: ...
    def Isendrecv_replace(
        self,
        buf: Any,
        dest: int,
        sendtag: int = 0,
        source: int = ...,
        recvtag: int = ...,
        *,
        stream: Any = None,
    ) -> _Started: ...
    def Psend_init(
        self,
        buf: Any,
        partitions: int,
        dest: int,
        tag: int = 0,
        info: MPI.Info = ...,
        *,
        stream: Any = None,
    ) -> _Persistent: ...
    def Precv_init(
        self,
        buf: Any,
        partitions: int,
        source: int = ...,
        tag: int = ...,
        info: MPI.Info = ...,
        *,
        stream: Any = None,
    ) -> _Persistent: ...
    def Mprobe(self, source: int = ..., tag: int = ..., status: _Status = None) -> Message: ...
    def Improbe(
        self, source: int = ..., tag: int = ..., status: _Status = None
    ) -> Message | None: ...
    def Create(self, group: MPI.Group) -> Communicator: ...
    def Split(self, color: int = 0, key: int = 0) -> Communicator: ...
    def Split_type(self, split_type: int, key: int = 0, info: MPI.Info = ...) -> Communicator: ...
    def Shrink(self) -> Communicator: ...

class Explain(Protocol):
    def __call__(self, message: Any, peer: int) -> str: ...

class Connected(Communicator):
    explain: Explain

# The parameter is the type of `explain`, which only a connected communicator has.
class Intracomm(Communicator, MPI.Intracomm, Generic[_Explain]):
    @property
    def explain(self) -> _Explain: ...
    Scan: _Allreduce[None]
    Iscan: _Allreduce[_Started]
    Scan_init: _AllreduceInit
    Exscan: _Allreduce[None]
    Iexscan: _Allreduce[_Started]
    Exscan_init: _AllreduceInit
    def Create(self, group: MPI.Group) -> Intracomm[_Explain]: ...
    def Split(self, color: int = 0, key: int = 0) -> Intracomm[_Explain]: ...
    def Split_type(
        self, split_type: int, key: int = 0, info: MPI.Info = ...
    ) -> Intracomm[_Explain]: ...
    def Shrink(self) -> Intracomm[_Explain]: ...
    def Create_group(self, group: MPI.Group, tag: int = 0) -> Intracomm[_Explain]: ...
    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm[_Explain]: ...
    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm[_Explain]: ...
    def Create_dist_graph_adjacent(
        self,
        sources: Sequence[int],
        destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None,
        destweights: Sequence[int] | None = None,
        info: MPI.Info = ...,
        reorder: bool = False,
    ) -> Distgraphcomm[_Explain]: ...
    def Create_dist_graph(
        self,
        sources: Sequence[int],
        degrees: Sequence[int],
        destinations: Sequence[int],
        weights: Sequence[int] | None = None,
        info: MPI.Info = ...,
        reorder: bool = False,
    ) -> Distgraphcomm[_Explain]: ...
    def Create_intercomm(
        self, local_leader: int, peer_comm: MPI.Intracomm, remote_leader: int, tag: int = 0
    ) -> Intercomm[_Explain]: ...
    Accept: Callable[..., Intercomm[None]]
    Connect: Callable[..., Intercomm[None]]
    Spawn: Callable[..., Intercomm[None]]
    Spawn_multiple: Callable[..., Intercomm[None]]

class Topocomm(Intracomm[_Explain], MPI.Topocomm):
    Neighbor_allgather: _All[None]
    Ineighbor_allgather: _All[_Started]
    Neighbor_allgather_init: _AllInit
    Neighbor_allgatherv: _All[None]
    Ineighbor_allgatherv: _All[_Started]
    Neighbor_allgatherv_init: _AllInit
    Neighbor_alltoall: _All[None]
    Ineighbor_alltoall: _All[_Started]
    Neighbor_alltoall_init: _AllInit
    Neighbor_alltoallv: _All[None]
    Ineighbor_alltoallv: _All[_Started]
    Neighbor_alltoallv_init: _AllInit
    Neighbor_alltoallw: _All[None]
    Ineighbor_alltoallw: _All[_Started]
    Neighbor_alltoallw_init: _AllInit

class Cartcomm(Topocomm[_Explain], MPI.Cartcomm):
    def Sub(self, remain_dims: Sequence[bool]) -> Cartcomm[_Explain]: ...

class Graphcomm(Topocomm[_Explain], MPI.Graphcomm): ...
class Distgraphcomm(Topocomm[_Explain], MPI.Distgraphcomm): ...

class Intercomm(Communicator, MPI.Intercomm, Generic[_Explain]):
    @property
    def explain(self) -> _Explain: ...
    def Create(self, group: MPI.Group) -> Intercomm[_Explain]: ...
    def Split(self, color: int = 0, key: int = 0) -> Intercomm[_Explain]: ...
    def Split_type(
        self, split_type: int, key: int = 0, info: MPI.Info = ...
    ) -> Intercomm[_Explain]: ...
    def Shrink(self) -> Intercomm[_Explain]: ...
    def Merge(self, high: bool = False) -> Intracomm[_Explain]: ...

class _Put(Protocol[_R]):
    def __call__(
        self, origin: Any, target_rank: int, target: Any = None, *, stream: Any = None
    ) -> _R: ...

class _Accumulate(Protocol[_R]):
    def __call__(
        self,
        origin: Any,
        target_rank: int,
        target: Any = None,
        op: MPI.Op = ...,
        *,
        stream: Any = None,
    ) -> _R: ...

class _GetAccumulate(Protocol[_R]):
    def __call__(
        self,
        origin: Any,
        result: Any,
        target_rank: int,
        target: Any = None,
        op: MPI.Op = ...,
        *,
        stream: Any = None,
    ) -> _R: ...

class Window(MPI.Win):
    _options: ClassVar[Options]
    Put: _Put[None]
    Rput: _Put[MPI.Request]
    Get: _Put[None]
    Rget: _Put[_Started]
    Accumulate: _Accumulate[None]
    Raccumulate: _Accumulate[MPI.Request]
    Get_accumulate: _GetAccumulate[None]
    Rget_accumulate: _GetAccumulate[_Started]
    def Fetch_and_op(
        self,
        origin: Any,
        result: Any,
        target_rank: int,
        target_disp: int = 0,
        op: MPI.Op = ...,
        *,
        stream: Any = None,
    ) -> None: ...
    def Compare_and_swap(
        self,
        origin: Any,
        compare: Any,
        result: Any,
        target_rank: int,
        target_disp: int = 0,
        *,
        stream: Any = None,
    ) -> None: ...

class _Access(Protocol[_R]):
    def __call__(self, buf: Any, status: _Status = None, *, stream: Any = None) -> _R: ...

class _AccessAt(Protocol[_R]):
    def __call__(
        self, offset: int, buf: Any, status: _Status = None, *, stream: Any = None
    ) -> _R: ...

class _Begin(Protocol[_R]):
    def __call__(self, buf: Any, *, stream: Any = None) -> _R: ...

class _BeginAt(Protocol[_R]):
    def __call__(self, offset: int, buf: Any, *, stream: Any = None) -> _R: ...

class File(MPI.File):
    _options: ClassVar[Options]
    @classmethod
    def Open(
        cls, comm: MPI.Intracomm, filename: Any, amode: int = ..., info: MPI.Info = ...
    ) -> File: ...
    Read: _Access[None]
    Iread: _Begin[_Started]
    Read_at: _AccessAt[None]
    Iread_at: _BeginAt[_Started]
    Read_all: _Access[None]
    Iread_all: _Begin[_Started]
    Read_all_begin: _Begin[None]
    Read_all_end: _Access[None]
    Read_at_all: _AccessAt[None]
    Iread_at_all: _BeginAt[_Started]
    Read_at_all_begin: _BeginAt[None]
    Read_at_all_end: _Access[None]
    Read_shared: _Access[None]
    Iread_shared: _Begin[_Started]
    Read_ordered: _Access[None]
    Read_ordered_begin: _Begin[None]
    Read_ordered_end: _Access[None]
    Write: _Access[None]
    Iwrite: _Begin[MPI.Request]
    Write_at: _AccessAt[None]
    Iwrite_at: _BeginAt[MPI.Request]
    Write_all: _Access[None]
    Iwrite_all: _Begin[MPI.Request]
    Write_all_begin: _Begin[None]
    Write_all_end: _Access[None]
    Write_at_all: _AccessAt[None]
    Iwrite_at_all: _BeginAt[MPI.Request]
    Write_at_all_begin: _BeginAt[None]
    Write_at_all_end: _Access[None]
    Write_shared: _Access[None]
    Iwrite_shared: _Begin[MPI.Request]
    Write_ordered: _Access[None]
    Write_ordered_begin: _Begin[None]
    Write_ordered_end: _Access[None]
    def Set_view(
        self,
        disp: int = 0,
        etype: DatatypeLike = ...,
        filetype: DatatypeLike | None = None,
        datarep: str = "native",
        info: MPI.Info = ...,
    ) -> None: ...

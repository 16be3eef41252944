"""Whether the running MPI can read device memory. A wrong yes crashes, so unknown means no."""

import ctypes as c
import os
from functools import cache

from datatypes.mpi_types import load_mpi

QUERIES = {"cuda": ["cuda"], "rocm": ["rocm", "hip"]}  # as in MPIX_Query_cuda_support
UCX_MEMORY_TYPES = {"cuda": 1, "rocm": 3}
COMPONENT_NAME_AT = 84  # in Open MPI's mca_base_component_t


@cache
def is_gpu_aware(api: str) -> bool:
    """For the memory of "cuda" or "rocm"."""
    mpi = load_mpi()
    # Symbols are looked up in a library's dependencies too, so this finds the MPI that is in use.
    library, (vendor, version) = c.CDLL(mpi.__file__), mpi.get_vendor()
    queries = (
        getattr(library, f"MPIX_Query_{name}_support", None) for name in QUERIES.get(api, [])
    )
    if not any(query and query() == 1 for query in queries):
        return False
    # That leaves out the network layer, and in some libraries only tells how they were built.
    if vendor == "MPICH":
        return "ucx" not in mpi.Get_library_version() or ucx_reads(api)
    if vendor != "Open MPI":
        return False
    if version < (5,) and not c.c_bool.in_dll(library, "opal_cuda_support").value:
        return False
    layer = open_mpi_layer()
    return layer == "ob1" or (layer == "ucx" and ucx_reads(api))


@cache
def open_mpi_layer() -> str | None:
    """The name of Open MPI's point-to-point layer, once it has started. None on any other MPI."""
    mpi = load_mpi()
    if mpi.get_vendor()[0] != "Open MPI":
        return None
    component = c.c_char.in_dll(c.CDLL(mpi.__file__), "mca_pml_base_selected_component")
    return c.string_at(c.addressof(component) + COMPONENT_NAME_AT).decode()


def ucx_reads(api: str) -> bool:
    """Whether the loaded UCX has a transport for such memory, under the present settings."""
    try:
        ucp = c.CDLL("libucp.so.0", os.RTLD_NOLOAD)
    except OSError:
        return False
    major, minor, release, context = c.c_uint(), c.c_uint(), c.c_uint(), c.c_void_p()
    ucp.ucp_get_version(c.byref(major), c.byref(minor), c.byref(release))
    parameters = (c.c_uint64 * 64)(1, 1)  # a ucp_params_t that asks for tagged messages
    if ucp.ucp_init_version(major, minor, parameters, None, c.byref(context)):
        return False
    attributes = (c.c_uint64 * 64)(1 << 2)  # a ucp_context_attr_t that asks for `memory_types`
    ucp.ucp_context_query(context, attributes)
    ucp.ucp_cleanup(context)
    return bool(attributes[3] >> UCX_MEMORY_TYPES[api] & 1)

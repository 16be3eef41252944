# Reads a plain tensor of PyTorch's by its attributes, which takes a tenth of the time of DLPack.
# What DLPack has said of its dtype and its device is remembered.

from ..memory.owners cimport Tensor

cdef dict tensor_dtypes = {}  # NumPy's, by PyTorch's
cdef dict tensor_devices = {}  # ours, by PyTorch's. The CPU is not among them.
cdef object tensor_class = None, strided_layout = None  # once a tensor has been read


cdef cnp.dtype read_tensor(tensor, Pointer first, Axes *axes):
    """`read_array` for an object of the `tensor_class`, or None to leave it to DLPack."""
    cdef cnp.dtype dtype = tensor_dtypes.get(tensor.dtype)
    if dtype is None or tensor.requires_grad or tensor.layout is not strided_layout:
        return None
    if tensor.is_neg() or (cnp.PyDataType_ISCOMPLEX(dtype) and tensor.is_conj()):
        return None
    device = None
    if not tensor.is_cpu and (device := tensor_devices.get(tensor.device)) is None:
        return None
    address, shape = tensor.data_ptr(), tensor.shape
    cdef tuple strides = tensor.stride()
    cdef Tensor owner = Tensor.__new__(Tensor, tensor, address)
    if not (owner.address and owner.nbytes) or len(strides) > MOST_AXES:
        return None
    cdef int axis
    axes.rank = len(strides)
    for axis in range(axes.rank):
        axes.shape[axis] = (<tuple>shape)[axis]
        axes.strides[axis] = <Py_ssize_t>strides[axis] * dtype.itemsize
    first.owner = tensor
    first.address = address
    first.device = device
    first.producer = None if device is None else "torch"
    first.owners = [owner]
    return dtype


cdef remember_tensor(source, array):
    """If the source of an `Array` is a tensor, note what its dtype and its device stand for."""
    global tensor_class, strided_layout
    torch = modules.get("torch")
    if torch is not None and type(source) is torch.Tensor:
        tensor_dtypes[source.dtype] = array.dtype
        if array.pointer.device is not None:
            tensor_devices[source.device] = array.pointer.device
        strided_layout = torch.strided
        tensor_class = torch.Tensor

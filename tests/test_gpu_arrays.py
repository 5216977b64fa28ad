"""GpuArray's views, and its exchange with other libraries through DLPack."""

import ctypes
import gc
import weakref

import cases
import fastmlp
import numpy as np
import pytest
from fastmlp import cuda, kernels
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

CPU, CUDA = 1, 2  # DLPack's device types
DEVICE_TYPE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Relabelled:
    """An array that claims another kind of device, so that NumPy can be the other library.

    Only its description crosses: nothing may read its elements.
    """

    def __init__(self, array, device_type):
        self.array, self.device_type = array, device_type

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None, **options):
        self.stream = stream
        capsule = self.array.__dlpack__(**options)
        name = capsule_name(capsule)
        field = capsule_pointer(capsule, name) + DEVICE_TYPE_OFFSETS[name]
        ctypes.c_int32.from_address(field).value = self.device_type
        return capsule


class BeforeVersions(Relabelled):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream)


def staged_range(shape, gpu):
    host = np.arange(np.prod(shape), dtype=np.float32)
    return host.reshape(shape), cuda.stage(host, gpu).reshape(shape)


@settings(max_examples=200)
@given(data=st.data(), shape=hnp.array_shapes(min_dims=1, max_dims=3, min_side=0))
def test_views_are_numpys(gpu, data, shape):
    host, array = staged_range(shape, gpu)
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    other = data.draw(hnp.basic_indices(shape))
    np.testing.assert_array_equal(array[key].to_numpy(), host[key], strict=True)
    np.testing.assert_array_equal(array[key].T.to_numpy(), host[key].T, strict=True)
    if host[key].ndim and host[other].ndim:
        assert cuda.overlap(array[key], array[other]) == np.shares_memory(host[key], host[other])


@settings(max_examples=200)
@given(data=st.data(), transposed=st.booleans(), axes=st.integers(1, 4))
def test_reshape_gives_a_view_whenever_numpy_does(gpu, data, transposed, axes):
    host, array = staged_range((4, 6, 2), gpu)
    key = data.draw(st.tuples(*map(st.slices, host.shape)))
    host, array = (each[key].T if transposed else each[key] for each in (host, array))
    shape, rest = [], max(host.size, 1)
    for _ in range(axes - 1):
        shape.append(data.draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
        rest //= shape[-1]
    expected = host.reshape(*shape, -1)
    if host.size == 0 or np.shares_memory(expected, host):
        np.testing.assert_array_equal(array.reshape(*shape, -1).to_numpy(), expected, strict=True)
    else:
        with pytest.raises(ValueError, match="without a copy"):
            array.reshape(*shape, -1)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), (..., ...), [0], 0.5, True])
def test_a_bad_index_is_refused(gpu, key):
    with pytest.raises(IndexError):
        cuda.empty((3, 2), "float32", gpu)[key]


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", ">f4", "f8", "g"])
def test_staging_keeps_the_values_of_any_layout(gpu, rng, dtype):
    host = rng.integers(2, size=(9, 7)).astype(dtype)
    for view in (host, host.T, host[::-2, 1::3], host[:0], np.broadcast_to(host[0], (4, 7))):
        np.testing.assert_array_equal(cuda.stage(view, gpu).to_numpy(), view)


def test_large_arrays_cross_in_pieces(gpu):
    host, array = staged_range((2100, 2100), gpu)
    for key in (np.s_[:], np.s_[::-1, 5], np.s_[::700, ::-3]):
        np.testing.assert_array_equal(array[key].to_numpy(), host[key])


@pytest.mark.parametrize("producer", [Relabelled, BeforeVersions])
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f4", "f8"])
def test_numpys_capsules_are_understood(gpu, producer, dtype):
    host = np.zeros((6, 8), dtype)[1:, ::-2].T
    offered = producer(host, CUDA)
    array = cuda.from_dlpack(offered)
    assert (array.shape, array.strides, array.dtype) == (host.shape, host.strides, host.dtype)
    assert array.address == host.ctypes.data
    assert offered.stream == 1, "the producer must order the stream that fastmlp waits for"


@pytest.mark.parametrize("producer", [Relabelled, BeforeVersions])
def test_numpy_understands_our_capsules(gpu, producer):
    array = cuda.empty((6, 8), "float64", gpu)[1:, ::-2].T
    taken = np.from_dlpack(producer(array, CPU))
    described = taken.shape, taken.strides, taken.dtype, taken.ctypes.data
    del taken  # or a failure would print its elements
    assert described == (array.shape, array.strides, array.dtype, array.address)


@pytest.mark.parametrize("producer", [Relabelled, BeforeVersions])
def test_borrowed_memory_is_held_until_its_last_view_and_capsule_go(gpu, producer):
    host = np.zeros(8)
    alive = weakref.ref(host)
    capsule = cuda.from_dlpack(producer(host, CUDA))[2:].__dlpack__()
    del host
    gc.collect()
    assert alive() is not None
    del capsule
    assert alive() is None


def test_lent_memory_outlives_our_array_and_is_freed_only_after_all_streams(simulator):
    lent = cuda.from_dlpack(Relabelled(cuda.stage(np.arange(5), "cuda"), CUDA))
    np.testing.assert_array_equal(lent.to_numpy(), np.arange(5))
    private = cuda.empty(5, "int64", "cuda")
    with simulator.counted() as freeing_private:
        del private
    with simulator.counted() as freeing_lent:
        del lent
    assert freeing_lent.synchronizations > freeing_private.synchronizations


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1.0")
def test_a_read_only_array_stays_so(gpu):
    host = np.zeros((2, 2), np.float32)
    host.setflags(write=False)
    array = cuda.from_dlpack(Relabelled(host, CUDA))
    with pytest.raises(ValueError, match="read-only"):
        kernels.activation("relu", cuda.empty((2, 2), "float32", gpu), out=array)
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    assert not np.from_dlpack(Relabelled(array, CPU)).flags.writeable


def test_what_cannot_be_shared_is_refused(gpu):
    array = cuda.empty(4, "float32", gpu)
    for options in ({"copy": True}, {"dl_device": (CPU, 0)}):
        with pytest.raises(BufferError, match="in place"):
            array.__dlpack__(**options)
    with pytest.raises(TypeError, match="to_numpy"):
        np.asarray(array)
    with pytest.raises(TypeError, match="NVIDIA GPU"):
        cuda.from_dlpack(np.zeros(3))
    with pytest.raises(TypeError, match="real numbers"):
        fastmlp.Network([4, 1], device=gpu).predict(cuda.empty((2, 4), "complex64", gpu))
    with pytest.raises(ValueError, match="aligned"):
        cuda.from_dlpack(Relabelled(np.zeros(17, "u1")[1:].view("f4"), CUDA))


def test_bfloat16_arrays_are_read_exactly(gpu, rng):
    net = cases.network([6, 9, 2], device=gpu)
    widened = np.float32(rng.integers(-99, 99, (11, 6)) / 8)  # whose products sum exactly
    bits = (widened.view(np.uint32) >> 16).astype(np.uint16)
    held = cuda.stage(bits, gpu)
    X = cuda.GpuArray(held.memory, held.address, held.shape, cuda.BFLOAT16)
    np.testing.assert_array_equal(X.to_numpy(), widened, strict=True)
    np.testing.assert_array_equal(net.predict(X).to_numpy(), net.predict(widened))
    for left, right in ((X, X.T), (X, widened.T)):
        np.testing.assert_array_equal(
            kernels.matmul(left, right, bfloat16=True).to_numpy(),
            kernels.matmul(widened, widened.T, bfloat16=True, device=gpu),
            strict=True,
        )


def test_gpu_arrays_in_give_gpu_arrays_out_and_never_cross_the_bus(simulator):
    net = cases.network([40, 9, 30], device="cuda")
    X, y = cases.data_for(net, 500)
    resident, targets = cuda.stage(X.T.copy(), "cuda").T, cuda.stage(y, "cuda")
    with simulator.counted() as traffic:
        predictions, loss = net.predict(resident), net.evaluate(resident, targets)
    assert traffic.bytes_to_device + traffic.bytes_to_host < y.nbytes / 4
    np.testing.assert_array_equal(predictions.to_numpy(), net.predict(X))
    assert loss == net.evaluate(X, y)


def library_on_hardware(name, variant):
    if variant.kind != "cuda":
        pytest.skip(f"{name} cannot use the simulator")
    return pytest.importorskip(name)


@pytest.mark.external
@pytest.mark.parametrize("name", ["torch", "cupy", "jax.numpy"])
def test_other_libraries_share_memory_both_ways(gpu, variant, monkeypatch, name):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = library_on_hardware(name, variant)
    net = cases.network([5, 8, 3], device=gpu)
    X, _ = cases.data_for(net, 20)
    ours = cuda.stage(X, gpu)
    theirs = library.from_dlpack(ours)
    assert cuda.from_dlpack(theirs).address == ours.address
    result = library.from_dlpack(net.predict(theirs * 2))
    np.testing.assert_array_equal(np.float32(result.tolist()), net.predict(X * 2))


@pytest.mark.external
def test_pending_work_on_another_stream_is_awaited_both_ways(gpu, variant):
    torch = library_on_hardware("torch", variant)
    busy_cycles = 10**8
    with torch.cuda.stream(torch.cuda.Stream()):
        Z = torch.zeros(64, 64, device=gpu)
        torch.cuda._sleep(busy_cycles)
        Z += 3
        ours = kernels.activation("relu", Z)
        copy = torch.empty_like(Z)
        theirs = torch.from_dlpack(ours)
        torch.cuda._sleep(busy_cycles)
        copy.copy_(theirs)
        del ours, theirs
        cuda.stage(np.zeros((64, 64), np.float32), gpu)  # would reuse the memory
        assert (copy == 3).all()


@pytest.mark.external
def test_a_network_may_be_dropped_while_another_library_captures_a_graph(gpu, variant):
    torch = library_on_hardware("torch", variant)
    net = cases.network([5, 8, 3], device=gpu)
    net.fit(*cases.data_for(net, 32), 2, 8)
    total = torch.zeros(1, device=gpu)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total += 1
        del net
        gc.collect()
    graph.replay()
    assert total.item() == 1

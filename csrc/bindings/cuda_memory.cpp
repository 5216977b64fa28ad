#include "bindings/cuda_memory.h"

#include <cuda_runtime.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "bindings/cuda_dlpack_abi.h"
#include "cuda/availability.h"
#include "cuda/check.h"
#include "cuda/gpu.h"
#include "cuda/transfer.h"

namespace fastmlp::bindings {
namespace {

using Lengths = std::vector<std::int64_t>;
using Element = std::pair<std::uint8_t, std::uint8_t>;  // DLPack's type code, and the bits

std::shared_ptr<Memory> allocate(std::size_t bytes, int device) {
  const ReleasedGil released;
  const cuda::CurrentDevice current(cuda::Gpu::get(device).index);
  auto block = std::make_shared<cuda::DeviceMemory>(bytes);
  auto memory = std::make_shared<Memory>();
  memory->address = reinterpret_cast<std::uintptr_t>(block->data());
  memory->device = device;
  memory->owner = std::move(block);
  return memory;
}

// Between a host array of any layout and a C-ordered GpuArray, in either direction.
void copy(const Memory& memory, py::handle from_object, py::handle to_object) {
  const Array from = to_array(from_object);
  const Array to = to_array(to_object, true);
  const Array& on_gpu = to.on_device ? to : from;
  const Array expected = cuda::packed(to.on_device ? from : to, to.rows, on_gpu.data);
  if (from.on_device == to.on_device || from.rows != to.rows || from.cols != to.cols ||
      to.swapped || to.dtype != expected.dtype || on_gpu.dtype != expected.dtype ||
      on_gpu.row_stride != expected.row_stride || on_gpu.col_stride != expected.col_stride) {
    throw py::value_error("expected a host array and a C-ordered GPU array of one shape and type");
  }
  const ReleasedGil released;
  const cuda::BorrowedLane lane(cuda::Gpu::get(memory.device));
  (to.on_device ? cuda::upload : cuda::download)(from, to, *lane);
}

template <class Managed>
struct Loan {
  Managed managed;
  std::shared_ptr<Memory> memory;
  Lengths shape, strides;
};

template <class Managed>
py::capsule lend(std::shared_ptr<Memory> memory, std::uintptr_t address, Lengths shape,
                 Lengths strides, Element element) {
  if (shape.size() != strides.size()) throw py::value_error("expected one stride for each axis");
  auto loan = std::make_unique<Loan<Managed>>(
      Loan<Managed>{{}, std::move(memory), std::move(shape), std::move(strides)});
  Managed& managed = loan->managed;
  const bool is_empty = std::ranges::count(loan->shape, 0) > 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds addresses as integers
  managed.tensor = {is_empty ? nullptr : reinterpret_cast<void*>(address),
                    dlpack::cuda_device,
                    loan->memory->device,
                    static_cast<std::int32_t>(loan->shape.size()),
                    element.first,
                    element.second,
                    1,
                    loan->shape.data(),
                    loan->strides.data(),
                    0};
  managed.owner = loan.get();
  managed.deleter = [](Managed* self) { delete static_cast<Loan<Managed>*>(self->owner); };
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    managed.major = dlpack::major_version;
    managed.flags = loan->memory->read_only ? dlpack::read_only_flag : 0;
  } else if (loan->memory->read_only) {
    throw py::buffer_error("a read-only array can be shared only through DLPack 1.0 or later");
  }
  loan->memory->lent = true;

  py::capsule capsule(&managed, Managed::capsule, [](PyObject* dying) {
    if (PyCapsule_IsValid(dying, Managed::capsule) == 0) return;  // a consumer took it
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(dying, Managed::capsule));
    unused->deleter(unused);
  });
  loan.release();  // NOLINT(bugprone-unused-return-value): the deleter owns it now
  return capsule;
}

// Returns the arguments of GpuArray.from_description.
template <class Managed>
py::tuple borrow(py::capsule& capsule) {
  auto* const managed = capsule.get_pointer<Managed>();
  auto memory = std::make_shared<Memory>();
  capsule.set_name(Managed::used_capsule);
  memory->owner = std::shared_ptr<Managed>(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    if (managed->major != dlpack::major_version) {
      throw py::buffer_error("the array uses a later major version of DLPack than 1");
    }
    memory->read_only = (managed->flags & dlpack::read_only_flag) != 0;
  }
  const dlpack::Tensor& tensor = managed->tensor;
  if (tensor.device_type != dlpack::cuda_device && tensor.device_type != dlpack::cuda_managed) {
    throw py::type_error("the array is not on an NVIDIA GPU");
  }
  if (tensor.lanes != 1) throw py::type_error("the array's elements are vectors");
  memory->address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
  memory->device = tensor.device;
  {
    // The producer was told to order this stream after its work. Ours do not wait for any other.
    const ReleasedGil released;
    const cuda::CurrentDevice current(tensor.device);
    cuda::check(cudaStreamSynchronize(cudaStreamLegacy));
  }
  std::optional<Lengths> strides;
  if (tensor.strides != nullptr) strides.emplace(tensor.strides, tensor.strides + tensor.ndim);
  return py::make_tuple(memory, Lengths(tensor.shape, tensor.shape + tensor.ndim), strides,
                        Element{tensor.type_code, tensor.bits});
}

py::tuple import_capsule(py::capsule capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Versioned::capsule) != 0) {
    return borrow<dlpack::Versioned>(capsule);
  }
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Legacy::capsule) != 0) {
    return borrow<dlpack::Legacy>(capsule);
  }
  throw py::type_error("__dlpack__ did not return an unused DLPack capsule");
}

}  // namespace

// A borrower lets go as soon as it has queued its kernels, which may not have run yet.
Memory::~Memory() {
  if (lent) cuda::release_quietly([&] { cuda::Gpu::get(device).synchronize(); });
}

void bind_memory(py::module_& module) {
  py::class_<Memory, std::shared_ptr<Memory>>(module, "Memory", py::module_local())
      .def(py::init(&allocate))
      .def_readonly("address", &Memory::address)
      .def_readonly("device", &Memory::device)
      .def_readonly("read_only", &Memory::read_only)
      .def("copy", copy)
      .def("export", lend<dlpack::Versioned>)
      .def("export_legacy", lend<dlpack::Legacy>);
  module.def("import_capsule", import_capsule);
}

}  // namespace fastmlp::bindings

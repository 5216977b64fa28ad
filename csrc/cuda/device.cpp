// One GPU's stand-alone kernels, over arrays that may be on either side of the bus.
#include "cuda/device.h"

#include <cuda_runtime.h>

#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "cuda/check.h"
#include "cuda/elementwise.h"
#include "cuda/engine.h"
#include "cuda/gemm.h"
#include "cuda/gpu.h"
#include "cuda/transfer.h"

namespace fastmlp::cuda {
namespace {

bool is_column_major(const Array& array) {
  return array.rows > 1 &&
         (array.cols == 1 || std::abs(array.row_stride) < std::abs(array.col_stride));
}

// Stands device copies in for the host arrays of one kernel call.
class KernelCall {
 public:
  explicit KernelCall(Gpu& gpu) : gpu_(gpu), lane_(gpu) {}

  [[nodiscard]] cudaStream_t stream() const { return lane_->stream; }

  Array input(const Array& array) {
    gpu_.check_holds(array);
    if (array.on_device || array.data == nullptr) return array;
    // What is broadcast is copied once.
    Array distinct = array;
    if (array.row_stride == 0) distinct.rows = lesser(array.rows, 1);
    if (array.col_stride == 0) distinct.cols = lesser(array.cols, 1);
    Array copy = stand_in(distinct);
    transfer(upload, distinct, copy, distinct);
    if (distinct.rows < array.rows) copy.row_stride = 0;
    if (distinct.cols < array.cols) copy.col_stride = 0;
    copy.rows = array.rows;
    copy.cols = array.cols;
    return copy;
  }

  Workspace workspace(std::size_t bytes) {
    return {temporaries_.emplace_back(bytes).data(), bytes};
  }

  // Calls `launch` with `out`, or with its stand-in, and waits for the result.
  template <class Launch>
  void fill(const Array& out, Launch&& launch) {
    if (out.rows == 0 || out.cols == 0) return;
    gpu_.check_holds(out);
    const Array target = out.on_device ? out : stand_in(out);
    launch(target);
    check(cudaStreamSynchronize(stream()));
    if (!out.on_device) transfer(download, target, out, out);
  }

 private:
  // In the host array's own order, so that the host transposes nothing.
  Array stand_in(const Array& host) {
    const Array by_rows = is_column_major(host) ? host.transposed() : host;
    Array copy = packed(by_rows, by_rows.rows, nullptr);
    copy.data = temporaries_.emplace_back(copy.rows * copy.row_stride).data();
    return is_column_major(host) ? copy.transposed() : copy;
  }

  void transfer(decltype(upload)& move, const Array& from, const Array& to, const Array& host) {
    if (is_column_major(host)) return move(from.transposed(), to.transposed(), *lane_);
    move(from, to, *lane_);
  }

  Gpu& gpu_;
  std::vector<DeviceMemory> temporaries_;
  BorrowedLane lane_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(Gpu& gpu) : gpu_(gpu) {}

  std::unique_ptr<Engine> make_engine(const std::vector<Index>& sizes,
                                      Precision precision) override {
    const CurrentDevice current(gpu_.index);
    require(precision);
    return cuda::make_engine(gpu_, sizes, precision);
  }

  void matmul(const Array& A, const Array& B, const Array& bias, math::Activation g,
              Precision precision, const Array& out) override {
    KernelCall call(gpu_);
    require(precision);
    call.fill(out, [&](const Array& target) {
      Product product;
      product.A = call.input(A);
      product.B = call.input(B);
      product.out = target;
      product.epilogue.bias = call.input(bias);
      product.epilogue.activation = g;
      const std::span products(&product, 1);
      multiply(products, precision, call.workspace(workspace_bytes(products, precision)),
               call.stream());
    });
  }

  void add(const Array& Z, const Array& b, const Array& out) override {
    KernelCall call(gpu_);
    call.fill(out, [&](const Array& target) {
      cuda::add(call.input(Z), call.input(b), target, call.stream());
    });
  }

  void map(Map what, math::Activation g, const Array& Z, const Array& out) override {
    KernelCall call(gpu_);
    call.fill(out, [&](const Array& target) {
      cuda::map(what, g, call.input(Z), target, call.stream());
    });
  }

  void row_means(const Array& Z, const Array& out) override {
    KernelCall call(gpu_);
    call.fill(out, [&](const Array& target) {
      const Array source = call.input(Z);
      cuda::row_means(source, target, call.workspace(row_means_workspace_bytes(source)),
                      call.stream());
    });
  }

 private:
  static void require(Precision precision) {
    constexpr int first_with_bfloat16 = 8;
    if (precision == Precision::bfloat16 &&
        device_attribute(cudaDevAttrComputeCapabilityMajor) < first_with_bfloat16) {
      throw std::runtime_error(
          "bfloat16 needs a GPU of compute capability 8.0 or later; use float32 on this one");
    }
  }

  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<Device> open_device(int index) {
  return std::make_unique<CudaDevice>(Gpu::get(index));
}

}  // namespace fastmlp::cuda

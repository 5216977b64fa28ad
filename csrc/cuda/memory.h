// Owners of device memory and of pinned host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace fastmlp::cuda {

// Memory on the current device, aligned to 256 bytes and not cleared. No kernel or copy may still
// be using it when it is destroyed or replaced.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  explicit DeviceMemory(std::size_t bytes);

  static DeviceMemory zeroed(std::size_t bytes);
  // The copy is complete on return.
  static DeviceMemory copy_of(const void* host, std::size_t bytes);
  template <class T>
  static DeviceMemory copy_of(const std::vector<T>& host) {
    return copy_of(host.data(), host.size() * sizeof(T));
  }

  template <class T = char>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_.get());
  }
  [[nodiscard]] std::size_t bytes() const { return data_ ? bytes_ : 0; }

 private:
  struct Free {
    int device;
    void operator()(void* data) const noexcept;
  };
  std::unique_ptr<void, Free> data_{nullptr, Free{0}};
  std::size_t bytes_ = 0;
};

// Host memory that the GPU can copy to and from while the host goes on.
class PinnedMemory {
 public:
  PinnedMemory() = default;
  explicit PinnedMemory(std::size_t bytes);

  [[nodiscard]] char* data() const { return static_cast<char*>(data_.get()); }
  [[nodiscard]] std::size_t bytes() const { return data_ ? bytes_ : 0; }

 private:
  struct Free {
    void operator()(void* data) const noexcept;
  };
  std::unique_ptr<void, Free> data_;
  std::size_t bytes_ = 0;
};

}  // namespace fastmlp::cuda

// The structures through which DLPack 1.x describes a tensor, as its specification lays them out.
#pragma once

#include <cstdint>

namespace fastmlp::dlpack {

inline constexpr std::int32_t cuda_device = 2, cuda_managed = 13;
inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint64_t read_only_flag = 1;

struct Tensor {
  void* data;
  std::int32_t device_type, device;
  std::int32_t ndim;
  std::uint8_t type_code, bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  // in elements; null means C order
  std::uint64_t byte_offset;
};

// A capsule holds one of the next two. Its consumer renames it, and later calls the deleter.
struct Legacy {
  static constexpr const char *capsule = "dltensor", *used_capsule = "used_dltensor";

  Tensor tensor;
  void* owner;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char *capsule = "dltensor_versioned",
                              *used_capsule = "used_dltensor_versioned";

  std::uint32_t major, minor;
  void* owner;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Tensor tensor;
};

}  // namespace fastmlp::dlpack

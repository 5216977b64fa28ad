#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

#include "core/portable.h"

namespace fastmlp::cpu {

// Page-aligned memory that starts as zeros, and costs nothing until it is touched.
template <class T>
class Pages {
 public:
  Pages() = default;
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { release(); }

  // Makes room for `count`. Growing loses the contents; failing to grow does not.
  T* reserve(Index count) {
    std::size_t bytes = count * sizeof(T);
    if (bytes <= bytes_) return data_;
    // Whole huge pages save TLB misses, and spread a buffer evenly over the sets of L2.
    const bool huge = bytes >= huge_page / 8;
    if (huge) bytes = round_up(static_cast<Index>(bytes), huge_page);
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (huge) madvise(mapped, bytes, MADV_HUGEPAGE);
#endif
    release();
    data_ = static_cast<T*>(mapped);
    bytes_ = bytes;
    return data_;
  }

  [[nodiscard]] T* data() const { return data_; }

 private:
  static constexpr Index huge_page = 2 << 20;

  void release() {
    if (data_ != nullptr) munmap(data_, bytes_);
  }

  T* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace fastmlp::cpu

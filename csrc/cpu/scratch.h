#pragma once

#include <memory>
#include <utility>

#include "cpu/job.h"
#include "cpu/pages.h"

namespace fastmlp::cpu {

// Scratch memory for the threads of one call. The calling thread keeps it between calls, so every
// network and kernel that it runs shares the same warm pages. A signal handler that calls in while
// the lease is out gets its own.
template <class S>
class ScratchLease {
 public:
  explicit ScratchLease(int threads) : home_(kept()), pages_(std::move(home_)) {
    if (!pages_) pages_ = std::make_unique<Memory>();
    pages_->reserve(threads);
  }
  ~ScratchLease() { home_ = std::move(pages_); }
  ScratchLease(const ScratchLease&) = delete;
  ScratchLease& operator=(const ScratchLease&) = delete;

  [[nodiscard]] ThreadScratch<S>* data() const { return pages_->data(); }

 private:
  using Memory = Pages<ThreadScratch<S>>;

  static std::unique_ptr<Memory>& kept() {
    static thread_local std::unique_ptr<Memory> pages;
    return pages;
  }

  std::unique_ptr<Memory>& home_;
  std::unique_ptr<Memory> pages_;
};

}  // namespace fastmlp::cpu

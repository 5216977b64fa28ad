#pragma once

#include <pybind11/pybind11.h>
#include <unistd.h>

namespace fastmlp::bindings {

// Python ends a daemon thread that asks for the GIL while the interpreter exits, by unwinding its
// stack. That would abort the process in a destructor, or free what other threads still use.
template <class Take>
auto take_gil_or_sleep(Take take) {
  try {
    return take();
  } catch (...) {
    while (true) pause();
  }
}

class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    take_gil_or_sleep([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace fastmlp::bindings

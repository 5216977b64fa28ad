#pragma once

#include <string_view>

#include "cpu/job.h"

namespace fastmlp::cpu {

class CpuDevice final : public Device {
 public:
  // Uses the best instruction set that the CPU has, up to `cap` if that is not empty.
  // `forced` replaces every choice of threads, for tests and tuning, unless it has no teams.
  CpuDevice(std::string_view cap, Split forced);

  [[nodiscard]] const char* instruction_set() const { return set_.name; }
  [[nodiscard]] bool has_bfloat16_products() const { return bfloat16_ == Rounding::paired; }

  std::unique_ptr<Engine> make_engine(const std::vector<Index>& sizes,
                                      Precision precision) override;
  void matmul(const Array& A, const Array& B, const Array& bias, math::Activation g,
              Precision precision, const Array& out) override;
  void add(const Array& Z, const Array& b, const Array& out) override;
  void map(Map what, math::Activation g, const Array& Z, const Array& out) override;
  void row_means(const Array& Z, const Array& out) override;

 private:
  [[nodiscard]] int threads_for(double cycles) const;
  template <class Call>
  void with_kernels(const Array& out, Call&& call) const;
  void transform(Map what, math::Activation g, Array Z, Array b, Array out) const;

  const InstructionSet& set_;
  Rounding bfloat16_;
  Split forced_;
};

}  // namespace fastmlp::cpu

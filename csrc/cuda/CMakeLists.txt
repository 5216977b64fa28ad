# fastmlp._cuda. It links the CUDA runtime statically and not the driver, so it imports anywhere.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code also runs on later minor versions, and the PTX on later GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "fastmlp needs nvcc 12 or later, and found ${CMAKE_CUDA_COMPILER_VERSION}. "
                      "Set FASTMLP_CUDA=OFF to build for the CPU only.")
endif()
find_package(CUDAToolkit REQUIRED)

option(FASTMLP_FORBID_SPILLS "Fail the build if a CUDA kernel spills registers" OFF)

file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp ../bindings/cuda_*.cpp)
pybind11_add_module(_cuda NO_EXTRAS ${sources})
target_link_libraries(_cuda PRIVATE fastmlp_bindings CUDA::cudart_static)
set_target_properties(_cuda PROPERTIES
  CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Static)
target_compile_options(_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
if(FASTMLP_FORBID_SPILLS)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=-warn-spills,-Werror>")
endif()
install(TARGETS _cuda DESTINATION fastmlp)

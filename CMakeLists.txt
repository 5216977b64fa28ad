cmake_minimum_required(VERSION 3.26)
project(fastmlp LANGUAGES CXX)

set(FASTMLP_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if nvcc is found")
option(FASTMLP_OPENMP "Use OpenMP if the compiler has it" ON)
option(FASTMLP_SANITIZE "Build the CPU back end with AddressSanitizer and UBSan" OFF)

include(csrc/common.cmake)
add_subdirectory(csrc/cpu)

if(FASTMLP_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    add_subdirectory(csrc/cuda)
  elseif(NOT FASTMLP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "FASTMLP_CUDA is ${FASTMLP_CUDA}, but no working nvcc was found. Install "
                        "the CUDA toolkit (12 or 13), or point CUDACXX at its nvcc.")
  endif()
endif()

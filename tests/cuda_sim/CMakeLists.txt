# Builds the real CUDA back end with the host compiler, against the simulator. For tests only.
cmake_minimum_required(VERSION 3.26)
project(fastmlp_cuda_sim LANGUAGES CXX)

option(SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(CSRC ${CMAKE_CURRENT_SOURCE_DIR}/../../csrc)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# -march=native makes fmaf one instruction. The fibers switch stacks behind a shadow stack's back.
add_compile_options(-O2 -march=native -fno-math-errno -fno-strict-aliasing -fcf-protection=none
                    -Wall -Wno-unknown-pragmas)
if(SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(simulator OBJECT device.cpp instructions.cpp memory.cpp streams.cpp threads.cpp)
# `include` comes first, so that its cuda/ptx.cuh hides the real one.
target_include_directories(simulator PUBLIC include ${CSRC})

add_executable(planted_faults planted_faults.cpp)
target_link_libraries(planted_faults PRIVATE simulator)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB kernels CONFIGURE_DEPENDS ${CSRC}/cuda/*.cu)
file(GLOB host CONFIGURE_DEPENDS ${CSRC}/cuda/*.cpp ${CSRC}/core/*.cpp)
file(GLOB bindings CONFIGURE_DEPENDS ${CSRC}/bindings/*.cpp)
list(FILTER bindings EXCLUDE REGEX "/cpu_[^/]*$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
set_source_files_properties(${bindings} PROPERTIES COMPILE_OPTIONS -O0)  # a third of the time
pybind11_add_module(_cuda NO_EXTRAS ${kernels} ${host} ${bindings})
target_link_libraries(_cuda PRIVATE simulator)

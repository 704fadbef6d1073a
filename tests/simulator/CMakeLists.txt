find_path(CKD_HIP_INCLUDE hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
find_program(CKD_SIMULATOR_CLANG clang++-22)
find_program(CKD_SIMULATOR_LLC llc-22)
if(NOT CKD_HIP_INCLUDE OR NOT CKD_SIMULATOR_CLANG OR NOT CKD_SIMULATOR_LLC
   OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_test(NAME simulator COMMAND sh -c "echo 'needs x86-64, libamdhip64-dev, clang-22 and llvm-22'; exit 77")
  set_tests_properties(simulator PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

set(CKD_SIMULATOR_FOLDER ${PROJECT_BINARY_DIR}/tests/simulator)
set(CKD_SIMULATOR_LIBRARY ${CKD_SIMULATOR_FOLDER}/libsimulated_amdhip64.so)

# The machine runs on its fibers' stacks, which the sanitizers' runtimes know nothing of, and must be quick.
add_library(simulator_machine OBJECT machine/checks.c machine/copy_engine.c machine/gfx950.c machine/matrix.c
                                     machine/scheduler.c machine/signals.c machine/transfers.c machine/wgmma.c)
target_compile_options(simulator_machine PRIVATE -O2 -march=x86-64-v3 -fno-sanitize=all -fno-strict-aliasing
                                                 -fno-semantic-interposition -fcf-protection=none)

add_library(simulated_amdhip64 SHARED runtime/device.c runtime/memory.c runtime/modules.c runtime/streams.c)
target_include_directories(simulated_amdhip64 SYSTEM PUBLIC ${CKD_HIP_INCLUDE})
target_compile_definitions(simulated_amdhip64 PUBLIC __HIP_PLATFORM_AMD__)
target_link_libraries(simulated_amdhip64 PRIVATE simulator_machine Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(simulated_amdhip64 PRIVATE -Wl,-Bsymbolic)

add_library(simulated_nvrtc SHARED compiler/nvrtc.c)
target_compile_definitions(simulated_nvrtc PRIVATE CKD_SIMULATOR_COMPILER="${CKD_SIMULATOR_FOLDER}/clang")
set_target_properties(simulated_amdhip64 simulated_nvrtc PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                                    ${CKD_SIMULATOR_FOLDER})

add_library(simulated_cuda SHARED runtime/cuda.c runtime/cuda_aliases.c)
target_link_libraries(simulated_cuda PRIVATE simulated_amdhip64)
set_target_properties(simulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY
                                                                             ${CKD_SIMULATOR_FOLDER}/sm_90)
add_custom_target(simulator DEPENDS simulated_amdhip64 simulated_cuda simulated_nvrtc)

add_executable(simulated_example ${PROJECT_SOURCE_DIR}/examples/convolve.c)
add_executable(simulated_launch_example ${PROJECT_SOURCE_DIR}/examples/launch.c)
foreach(example simulated_example simulated_launch_example)
  target_compile_definitions(${example} PRIVATE USE_HIP)
  target_link_libraries(${example} PRIVATE ckd::static simulated_amdhip64)
  set_target_properties(${example} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CKD_SIMULATOR_FOLDER})
endforeach()

add_executable(ckd-joined joined_family.c)
target_link_libraries(ckd-joined PRIVATE ckd_daemon)
set_target_properties(ckd-joined PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CKD_SIMULATOR_FOLDER})

# Cached kernels are only good for the stand-in compiler that built them.
set(CKD_SIMULATOR_VERSION "")
foreach(file compiler/builtins.hip compiler/clang.in compiler/hopper.hip compiler/instrument.awk machine/abi.h
             machine/hopper_abi.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(SHA1 ${CMAKE_CURRENT_SOURCE_DIR}/${file} hash)
  string(SHA1 CKD_SIMULATOR_VERSION "${CKD_SIMULATOR_VERSION}${hash}")
endforeach()
configure_file(compiler/clang.in ${CKD_SIMULATOR_FOLDER}/clang @ONLY)
configure_file(simulate.in ${CKD_SIMULATOR_FOLDER}/simulate @ONLY)

foreach(target gfx90a gfx942 gfx1100 gfx1201 sm_80 sm_90)
  ckd_python_test(simulator_${target} test_families.py -k ${target})
endforeach()
# The other three targets have few cases, except in the full run.
ckd_python_test(simulator_other_targets test_families.py -k "gfx908 or gfx950 or gfx1030 or has_cases")
get_directory_property(long_tests TESTS)
set_tests_properties(${long_tests} PROPERTIES TIMEOUT 14400)
set_tests_properties(simulator_sm_90 PROPERTIES COST 100) # the longest tests start first
ckd_python_test(simulator_mistakes test_mistakes.py)
ckd_python_test(simulator_dither test_dither.py)
ckd_python_test(simulator_groups test_groups.py)
ckd_python_test(simulator_sharing_gfx942 test_sharing.py)
ckd_python_test(simulator_stems test_stems.py)

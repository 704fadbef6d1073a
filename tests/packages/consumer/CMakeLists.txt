# Someone else's project, which gets ckd from an installed tree, or from the repository at CKD_URL.
cmake_minimum_required(VERSION 3.20)
project(consumer C)

if(CKD_URL)
  include(FetchContent)
  FetchContent_Declare(ckd GIT_REPOSITORY ${CKD_URL} GIT_TAG main)
  FetchContent_MakeAvailable(ckd)
else()
  find_package(ckd 0.1 REQUIRED)
endif()

add_executable(shared convolve.c)
target_link_libraries(shared PRIVATE ckd::ckd)
add_executable(static convolve.c)
target_link_libraries(static PRIVATE ckd::static)

# Defines ckd_uv, ckd_msgpack, ckd_sqlite, ckd_jansson and ckd_nettle, static or shared as CKD_STATIC_DEPS says.

find_package(Threads REQUIRED)

function(ckd_dependency target package header)
  set(names ${ARGN})
  set(library ${target}_LIBRARY)
  if(CKD_STATIC_DEPS)
    # A cache entry of its own, or a folder would keep what it found before the option changed.
    set(library ${target}_STATIC_LIBRARY)
    list(TRANSFORM names REPLACE "(.+)" "lib\\1.a")
  endif()
  find_path(${target}_INCLUDE ${header})
  find_library(${library} NAMES ${names})
  if(NOT ${target}_INCLUDE OR NOT ${library})
    message(FATAL_ERROR "${header} or its library is missing. On Debian and Ubuntu, install ${package}.")
  endif()
  set(${target}_LIBRARY ${${library}} PARENT_SCOPE)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${${target}_INCLUDE})
  target_link_libraries(${target} INTERFACE ${${library}})
endfunction()

ckd_dependency(ckd_msgpack libmsgpack-dev msgpack.h msgpackc msgpack-c)
if(NOT CKD_PROGRAMS)
  return()
endif()
ckd_dependency(ckd_uv libuv1-dev uv.h uv uv_a)
ckd_dependency(ckd_sqlite libsqlite3-dev sqlite3.h sqlite3)
ckd_dependency(ckd_jansson libjansson-dev jansson.h jansson)
ckd_dependency(ckd_nettle nettle-dev nettle/sha2.h nettle)
target_link_libraries(ckd_uv INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(ckd_sqlite INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)

# The provider and its example are built if ONNX Runtime 1.23 or later is found; scripts/install-deps gets one.
set(onnxruntime $ENV{CKD_ONNX_TOOLS} $ENV{HOME}/.cache/ckd/onnx)
find_path(CKD_ONNXRUNTIME_INCLUDE onnxruntime_ep_c_api.h HINTS ${onnxruntime}
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime)
find_library(CKD_ONNXRUNTIME_LIBRARY onnxruntime HINTS ${onnxruntime} PATH_SUFFIXES lib)

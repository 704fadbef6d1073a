# Defines ckd_uv, ckd_msgpack and ckd_sqlite, static or shared as CKD_STATIC_DEPS says.

find_package(Threads REQUIRED)

function(ckd_dependency target package header)
  set(names ${ARGN})
  if(CKD_STATIC_DEPS)
    list(TRANSFORM names REPLACE "(.+)" "lib\\1.a")
  endif()
  find_path(${target}_INCLUDE ${header})
  find_library(${target}_LIBRARY NAMES ${names})
  if(NOT ${target}_INCLUDE OR NOT ${target}_LIBRARY)
    message(FATAL_ERROR "${header} or its library is missing. On Debian and Ubuntu, install ${package}.")
  endif()
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${${target}_INCLUDE})
  target_link_libraries(${target} INTERFACE ${${target}_LIBRARY})
endfunction()

ckd_dependency(ckd_msgpack libmsgpack-dev msgpack.h msgpackc msgpack-c)
ckd_dependency(ckd_uv libuv1-dev uv.h uv uv_a)
ckd_dependency(ckd_sqlite libsqlite3-dev sqlite3.h sqlite3)
target_link_libraries(ckd_uv INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(ckd_sqlite INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)

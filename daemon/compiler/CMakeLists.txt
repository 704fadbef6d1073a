file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ckd_compiler STATIC ${sources})
target_link_libraries(ckd_compiler PUBLIC ckd_kernels Threads::Threads ${CMAKE_DL_LIBS})

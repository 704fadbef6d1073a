file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ckd_static STATIC ${sources})
target_link_libraries(ckd_static PUBLIC ckd_protocol)

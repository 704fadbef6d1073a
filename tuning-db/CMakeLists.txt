file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ckd_tuning_db STATIC ${sources})
target_link_libraries(ckd_tuning_db PUBLIC ckd_protocol ckd_sqlite Threads::Threads m)

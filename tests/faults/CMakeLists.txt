add_executable(ckd-test family.c)
target_link_libraries(ckd-test PRIVATE ckd_daemon)
set_target_properties(ckd-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

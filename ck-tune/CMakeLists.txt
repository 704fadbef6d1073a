add_subdirectory(input)

file(GLOB sources CONFIGURE_DEPENDS *.c output/*.c)
add_executable(ck-tune ${sources})
target_link_libraries(ck-tune PRIVATE ckd_input ckd_kernels ckd_tuning_db ${CMAKE_DL_LIBS})
add_dependencies(ck-tune ckd)
install(TARGETS ck-tune)
install(PROGRAMS ${PROJECT_SOURCE_DIR}/scripts/ck-tune-slurm TYPE BIN)

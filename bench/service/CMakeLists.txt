foreach(name latency soak)
  add_executable(ckd-${name} ${name}.c)
  target_link_libraries(ckd-${name} PRIVATE ckd_static)
endforeach()

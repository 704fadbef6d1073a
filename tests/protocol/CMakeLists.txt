foreach(name messages expressions problems addresses)
  ckd_unit_test(protocol_${name} test_${name}.c ckd_static)
endforeach()

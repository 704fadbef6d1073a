add_executable(reference reference_tool.c)
target_link_libraries(reference PRIVATE ckd_kernels)
add_executable(ckd-flawed flawed_family.c)
target_link_libraries(ckd-flawed PRIVATE ckd_daemon)
set_target_properties(reference ckd-flawed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

foreach(name properties tolerances checker fusions convolution_cases batchnorm_cases)
  ckd_python_test(operations_${name} test_${name}.py)
endforeach()

# PyTorch is among the tools that scripts/install-deps fetches, which may happen after this is configured.
add_test(
  NAME reference_against_pytorch
  COMMAND sh -c "python=\${CKD_TOOLS:-$HOME/.cache/ckd/tools}/bin/python3; [ -x \"$python\" ] || exit 77
                 exec \"$python\" -m pytest -q -p no:cacheprovider \"$0\""
          ${CMAKE_CURRENT_SOURCE_DIR}/test_reference.py)
set_tests_properties(reference_against_pytorch PROPERTIES ENVIRONMENT "CKD_BUILD=${PROJECT_BINARY_DIR}"
                                                          SKIP_RETURN_CODE 77)

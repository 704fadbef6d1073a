# Each folder with a CMakeLists.txt registers its own tests.

find_library(CMOCKA_LIBRARY cmocka REQUIRED)
# The distribution's interpreter is the one that sees the distribution's msgpack, NumPy and pytest.
find_program(CKD_PYTHON python3 HINTS /usr/bin REQUIRED)

set(CKD_TEST_SECONDS 600)
if(CKD_FULL_TESTS)
  set(CKD_TEST_SECONDS 36000)
endif()

# ckd_unit_test(NAME SOURCE LIBRARY...): one cmocka program.
function(ckd_unit_test name source)
  add_executable(test_${name} ${source})
  target_link_libraries(test_${name} PRIVATE ${ARGN} ${CMOCKA_LIBRARY})
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

# ckd_python_test(NAME FILE [PYTEST-ARGUMENT...]): one pytest run, which finds the programs through CKD_BUILD.
function(ckd_python_test name file)
  add_test(NAME ${name} COMMAND ${CKD_PYTHON} -m pytest -q -rs -p no:cacheprovider
                                ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "CKD_BUILD=${PROJECT_BINARY_DIR}" TIMEOUT ${CKD_TEST_SECONDS})
endfunction()

# ckd_pytorch_test(NAME FILE): the same with PyTorch, which scripts/install-deps may fetch after this is configured.
function(ckd_pytorch_test name file)
  add_test(NAME ${name} COMMAND sh -c "python=\${CKD_TOOLS:-$HOME/.cache/ckd/tools}/bin/python3
                                       [ -x \"$python\" ] || { echo 'needs PyTorch: ${name}'; exit 77; }
                                       exec \"$python\" -m pytest -q -p no:cacheprovider \"$0\""
                                ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "CKD_BUILD=${PROJECT_BINARY_DIR}" SKIP_RETURN_CODE 77
                                          TIMEOUT ${CKD_TEST_SECONDS})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(file ${folders})
  get_filename_component(folder ${file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

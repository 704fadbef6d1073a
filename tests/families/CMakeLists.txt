ckd_python_test(families .)

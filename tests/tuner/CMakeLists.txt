ckd_python_test(tuner test_policies.py)

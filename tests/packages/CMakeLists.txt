ckd_python_test(packages test_packages.py)

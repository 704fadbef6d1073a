ckd_python_test(examples test_examples.py)

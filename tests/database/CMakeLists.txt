ckd_unit_test(tuning_db test_tuning_db.c ckd_tuning_db)
target_compile_definitions(test_tuning_db PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
ckd_python_test(database_troubles test_troubles.py)
ckd_python_test(database_travel test_travel.py)

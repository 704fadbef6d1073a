add_executable(ckd-db-scale scale.c)
target_link_libraries(ckd-db-scale PRIVATE ckd_tuning_db)

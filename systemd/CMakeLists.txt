# The plain service and the one-per-GPU template come from one text, so that their sandboxes cannot drift apart.
function(ckd_service name unit_socket unit_device unit_suffix)
  configure_file(service.in ${name} @ONLY)
endfunction()
ckd_service(ckd.service ckd.socket gpu "")
ckd_service(ckd@.service ckd@%i.socket gpu:%i " for GPU %i")
configure_file(ckd.socket . COPYONLY)
configure_file(ckd@.socket . COPYONLY)

install(FILES ckd.socket ckd@.socket ${CMAKE_CURRENT_BINARY_DIR}/ckd.service
              ${CMAKE_CURRENT_BINARY_DIR}/ckd@.service DESTINATION lib/systemd/system)
install(FILES ckd.sysusers DESTINATION lib/sysusers.d RENAME ckd.conf)

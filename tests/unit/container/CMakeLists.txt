dsec_test(container SOURCES container_test.c rig.c LINK dsec_container dsec_link)
dsec_test(verdicts SOURCES verdicts_test.c LINK dsec_container)
add_dependencies(container_test dsec-init)
# The backend looks for its programs beside its own.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
foreach(program dsec-init dsec-spawner)
  file(CREATE_LINK ../bin/${program} ${PROJECT_BINARY_DIR}/tests/${program} SYMBOLIC)
endforeach()

dsec_library(dsec_container
  SOURCES audit.c backend.c blank.c box.c bundle.c cgroup.c cgroup_access.c cgroup_files.c
          cgroup_freezer.c gauge.c hierarchy.c launcher.c parts.c plan.c pool.c pool_device.c
          reclaim.c record.c root.c spares.c start.c sweep.c syscalls.c verdicts.c
  LINK dsec_backend dsec_host dsec_isolation dsec_lifecycle_core dsec_keeper dsec_service
  PACKAGES jansson libseccomp)

# Static and uninstrumented: it is forked for every sandbox, and shares its memory with a clone.
set(shared base/buffer base/error base/file base/log base/memory base/random base/text
           isolation/furnish isolation/policy isolation/protect keeper/keeper keeper/packet)
list(TRANSFORM shared REPLACE ".+" "${PROJECT_SOURCE_DIR}/common/\\0.c")
dsec_program(dsec-spawner
  SOURCES root.c spawner/direct.c spawner/main.c spawner/runtime.c spawner/stage.c
          ${shared} ${PROJECT_SOURCE_DIR}/common/base/clock.c)
set_target_properties(dsec-spawner PROPERTIES DSEC_PLAIN ON)
target_link_options(dsec-spawner PRIVATE -static)
add_dependencies(dsec_container dsec-spawner)

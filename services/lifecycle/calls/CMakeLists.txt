dsec_library(dsec_calls_core SOURCES cache.c request.c LINK dsec_config dsec_digest dsec_model)
set(sources brief.c function.c pool.c queue.c task.c)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
target_sources(dsec-lifecycle PRIVATE ${sources})
target_link_libraries(dsec-lifecycle PRIVATE dsec_calls_core)

# Static and uninstrumented, as init is.
set(shared common/base/buffer common/base/clock common/base/error common/base/file
           common/base/memory common/base/protobuf common/base/random common/base/text
           common/base/wire common/keeper/packet init/capture init/oom init/queue init/settings
           common/isolation/policy)
list(TRANSFORM shared REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0.c")
dsec_program(dsec-runner
  SOURCES runner/cell.c runner/confine.c runner/main.c runner/task.c runner/work.c runner/zygote.c
          ${shared}
  LINK dsec_schemas_static)
set_target_properties(dsec-runner PROPERTIES DSEC_PLAIN ON)
target_compile_options(dsec-runner PRIVATE -ffunction-sections -fdata-sections)
target_link_options(dsec-runner PRIVATE -static -Wl,--gc-sections)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/runner/zygote.py)
set_source_files_properties(runner/zygote.c PROPERTIES
  OBJECT_DEPENDS ${script} COMPILE_DEFINITIONS ZYGOTE_SCRIPT_PATH="${script}")
add_dependencies(dsec-runner dsec_schemas)
add_dependencies(dsec-lifecycle dsec-runner)

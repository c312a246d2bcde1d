# Init is static, so it cannot be instrumented, and compiles its own copy of what it uses.
file(GLOB sources CONFIGURE_DEPENDS *.c guest/*.c)
set(shared base/buffer.c base/clock.c base/error.c base/file.c base/memory.c base/protobuf.c
           base/random.c base/text.c base/wire.c frame/frame.c guest/changes_reader.c
           guest/changes_writer.c guest/mux.c guest/mux_streams.c
           isolation/audit.c isolation/furnish.c isolation/policy.c
           isolation/protect.c tree/entry.c tree/packer.c tree/selection.c tree/staged.c
           tree/unpacker.c)
list(TRANSFORM shared PREPEND ${PROJECT_SOURCE_DIR}/common/)
dsec_program(dsec-init SOURCES ${sources} ${shared} LINK dsec_schemas_static)
set_target_properties(dsec-init PROPERTIES DSEC_PLAIN ON)
target_compile_options(dsec-init PRIVATE -ffunction-sections -fdata-sections)
target_link_options(dsec-init PRIVATE -static -Wl,--gc-sections)

# dsec_schemas without its link to the shared protobuf-c.
find_library(PROTOBUF_C_ARCHIVE libprotobuf-c.a REQUIRED)
add_library(dsec_schemas_static INTERFACE)
target_link_libraries(dsec_schemas_static INTERFACE $<TARGET_FILE:dsec_schemas> ${PROTOBUF_C_ARCHIVE})
target_include_directories(dsec_schemas_static SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/schemas)
add_dependencies(dsec-init dsec_schemas)

dsec_library(dsec_dockerfile
  SOURCES dockerfile/action.c dockerfile/dockerfile.c dockerfile/forms.c dockerfile/health.c
          dockerfile/heredoc.c dockerfile/ignore.c dockerfile/lines.c dockerfile/list.c
          dockerfile/stage.c dockerfile/words.c
  LINK dsec_base PACKAGES jansson)

# The objects are a target of their own so that unit tests can reach what the library hides.
add_library(dsec_client OBJECT)
dsec_fill(dsec_client
  SOURCES ask.c blob.c call.c client.c command.c create.c description.c download.c episode.c file.c
          fork.c grade.c image.c job.c json.c lease.c node.c options.c port.c process.c project.c
          queue.c remote.c replay.c
          result.c sandbox.c sender.c settings.c stream.c tar.c target.c trajectory.c views.c wait.c
          builder/builder.c builder/context.c builder/images.c builder/packer.c
          builder/run.c builder/stages.c builder/steps.c
          export/export.c export/lines.c
          cordon.c file_stream.c overview.c process_list.c usage.c worker.c
          function.c machine.c pins.c direct/answers.c direct/direct.c direct/events.c
          gateway/ask.c gateway/events.c gateway/gateway.c
  LINK dsec_asker dsec_base dsec_base64 dsec_bus dsec_config dsec_digest dsec_dockerfile dsec_json
       dsec_model dsec_rpc
       dsec_schemas dsec_service dsec_token dsec_tree m
  PACKAGES jansson libarchive libevent_core)

set(map ${CMAKE_CURRENT_SOURCE_DIR}/libdsec.map)
add_library(dsec_library SHARED)
target_link_libraries(dsec_library PRIVATE dsec_client)
target_link_options(dsec_library PRIVATE LINKER:--version-script=${map})
if(NOT DSEC_SANITIZE AND NOT DSEC_FUZZ)
  target_link_options(dsec_library PRIVATE LINKER:-z,defs)
endif()
target_include_directories(dsec_library INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(dsec_library PROPERTIES
  OUTPUT_NAME dsec EXPORT_NAME dsec VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${map})

if(SKBUILD)
  install(FILES $<TARGET_FILE:dsec_library> DESTINATION dsec RENAME libdsec.so COMPONENT python)
  return()
endif()

include(CMakePackageConfigHelpers)
write_basic_package_version_file(dsecConfigVersion.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(dsec.pc.in dsec.pc @ONLY)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/dsec)
install(TARGETS dsec_library EXPORT dsec COMPONENT library)
install(FILES include/dsec.h TYPE INCLUDE COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dsec.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dsecConfigVersion.cmake DESTINATION ${package}
        COMPONENT library)
install(EXPORT dsec NAMESPACE dsec:: FILE dsecConfig.cmake DESTINATION ${package} COMPONENT library)

dsec_library(dsec_backend SOURCES backend.c LINK dsec_base)
dsec_library(dsec_lifecycle_core
  SOURCES core/room.c core/slot.c core/slot_clocks.c core/slot_reports.c
  LINK dsec_base dsec_model dsec_schemas)
dsec_library(dsec_lifecycle_cdi SOURCES cdi.c LINK dsec_model PACKAGES jansson)
dsec_library(dsec_lifecycle_journal SOURCES journal/journal.c LINK dsec_base dsec_schemas
  PACKAGES sqlite3)
dsec_library(dsec_lifecycle_records SOURCES results.c serve/record.c
  LINK dsec_digest dsec_schemas dsec_store)

add_subdirectory(container)
add_subdirectory(link)
add_subdirectory(network)
add_subdirectory(vm)

dsec_program(dsec-lifecycle
  SOURCES main.c membership.c monitoring.c node.c pressure.c standing.c journal/outbox.c
          sandbox/actions.c sandbox/alarm.c sandbox/capture.c sandbox/connection.c sandbox/grader.c
          sandbox/loan.c sandbox/sandbox.c sandbox/secrets.c sandbox/violations.c sandbox/wiring.c
          sandbox/worker.c
          serve/blobs.c serve/call.c serve/image_relay.c serve/machine.c serve/port.c
          serve/repeat.c serve/server.c serve/step.c serve/usage.c
  LINK dsec_lifecycle_core dsec_lifecycle_journal dsec_lifecycle_records dsec_container dsec_link
       dsec_bus dsec_images dsec_keeper dsec_monitor dsec_lifecycle_cdi dsec_network dsec_rpc
       dsec_guard dsec_service dsec_token dsec_vm)
add_subdirectory(calls)

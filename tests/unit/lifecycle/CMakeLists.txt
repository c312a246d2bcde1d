dsec_test(slot SOURCES slot_test.c LINK dsec_lifecycle_core)
dsec_test(room SOURCES room_test.c LINK dsec_lifecycle_core)
dsec_test(journal SOURCES journal_test.c LINK dsec_lifecycle_journal)
dsec_test(call_cache SOURCES cache_test.c ${PROJECT_SOURCE_DIR}/services/lifecycle/calls/cache.c
  LINK dsec_digest dsec_schemas)

dsec_library(projector_core
  SOURCES batch.c pace.c rows.c rows_events.c rows_projects.c rows_topics.c
  LINK dsec_model
  PACKAGES jansson)
dsec_program(dsec-projector
  SOURCES changes.c commit.c cursors.c export.c freshness.c health.c listing.c main.c projection.c
          queries.c schema.c selection.c serving.c sharing.c summary.c writing.c
  LINK projector_core dsec_follower dsec_guard dsec_monitor dsec_rpc)
dsec_use_mimalloc(dsec-projector)
# A migration's number is its place in this list.
dsec_embed(dsec-projector migrations ${PROJECT_SOURCE_DIR}/schemas/sql/*.sql)
dsec_embed(dsec-projector reports ${PROJECT_SOURCE_DIR}/schemas/sql/reports/*.sql)
dsec_embed(dsec-projector summaries ${CMAKE_CURRENT_SOURCE_DIR}/summaries/*.sql)

dsec_library(dsec_model
  SOURCES agenda.c amounts.c apply.c apply_job.c apply_quota.c apply_sandbox.c catalog.c check.c
          describe.c devices.c grants.c history.c layer_uses.c lookup.c
          outlet.c projects.c share.c snapshot.c snapshot_save.c state.c stored.c words.c
  LINK dsec_base dsec_schemas dsec_token)
dsec_library(dsec_job_id SOURCES job_id.c LINK dsec_digest dsec_model)

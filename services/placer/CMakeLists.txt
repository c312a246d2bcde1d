dsec_library(dsec_placer_core
  SOURCES allowance.c bids.c create.c decide.c fleet.c lane.c ledger.c pending.c pick.c pin.c
          place.c placer.c plan.c quota.c turn.c waiting.c worker.c
  LINK dsec_digest dsec_job_id dsec_model dsec_network_rules)
dsec_program(dsec-placer SOURCES main.c LINK dsec_controller dsec_placer_core)
dsec_use_mimalloc(dsec-placer)

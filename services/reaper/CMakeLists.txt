dsec_library(dsec_reaper_core SOURCES judge.c reaper.c silence.c LINK dsec_model)
dsec_program(dsec-reaper SOURCES main.c LINK dsec_controller dsec_reaper_core)
dsec_use_mimalloc(dsec-reaper)

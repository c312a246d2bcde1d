dsec_library(dsec_host SOURCES cores.c host.c machines.c LINK dsec_base dsec_config)

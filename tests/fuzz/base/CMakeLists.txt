dsec_fuzz(wire SOURCES wire.c LINK dsec_base dsec_schemas)

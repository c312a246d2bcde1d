dsec_test(base SOURCES base_test.c LINK dsec_base)
dsec_test(wire SOURCES wire_test.c LINK dsec_base dsec_schemas)

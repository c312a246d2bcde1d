dsec_test(bus_pace SOURCES pace_test.c LINK dsec_bus)
dsec_test(bus_batcher SOURCES batcher_test.c LINK dsec_bus)

dsec_test(bus_pace SOURCES pace_test.c LINK dsec_bus)

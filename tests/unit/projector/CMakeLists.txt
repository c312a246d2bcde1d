dsec_test(projector SOURCES projector_test.c LINK projector_core)

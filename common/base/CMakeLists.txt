dsec_library(dsec_base
  SOURCES buffer.c clock.c error.c file.c log.c memory.c process.c protobuf.c random.c text.c
          wire.c
  LINK Threads::Threads PACKAGES libprotobuf-c)
dsec_library(dsec_digest SOURCES digest.c LINK dsec_base PACKAGES libcrypto)
dsec_library(dsec_json SOURCES json.c LINK dsec_base PACKAGES jansson)
dsec_library(dsec_base64 SOURCES base64.c LINK dsec_base PACKAGES libcrypto)

dsec_library(dsec_bus
  SOURCES acls.c admin.c batcher.c bus.c fetcher.c group.c handle.c pace.c
          producer.c reader.c roles.c settings.c topics.c
  LINK dsec_base dsec_config dsec_tls
  PACKAGES libevent_core libprotobuf-c rdkafka)

# A development stack. Its addresses are fixed, so that clients on a Linux host reach them directly;
# no port is published. See docs/deployment.md.
name: dsec

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://172.29.83.10:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/localhost/9092"]
      interval: 2s
      retries: 60
    volumes: [kafka:/var/lib/kafka/data]
    networks: {default: {ipv4_address: 172.29.83.10}}

  postgres:
    image: postgres:15
    command: postgres -c shared_buffers=512MB -c max_wal_size=4GB -c checkpoint_timeout=15min
    environment:
      POSTGRES_USER: dsec
      POSTGRES_PASSWORD: ${DSEC_PASSWORD:?set DSEC_PASSWORD to a password of letters and digits}
    healthcheck:
      test: [CMD, pg_isready, -h, localhost, -U, dsec]
      interval: 2s
      retries: 60
    volumes: [postgres:/var/lib/postgresql/data]
    networks: {default: {ipv4_address: 172.29.83.11}}

  dsec:
    build: {context: .., dockerfile: compose/Dockerfile}
    privileged: true # A node makes namespaces, cgroups and mounts.
    init: true
    stop_grace_period: 2m
    depends_on:
      kafka: {condition: service_healthy}
      postgres: {condition: service_healthy}
    environment:
      DSEC_STACK_HOST: 172.29.83.12
      DSEC_KAFKA_BROKERS: 172.29.83.10:9092
      DSEC_POSTGRES_URL: postgresql://dsec:${DSEC_PASSWORD}@172.29.83.11/dsec
    volumes:
      - home:/var/lib/dsec
      - cache:/var/cache/dsec
      - /dev:/dev # Loop devices that are made later must appear inside.
    networks: {default: {ipv4_address: 172.29.83.12}}

networks:
  default:
    ipam: {config: [{subnet: 172.29.83.0/24}]}

volumes: {kafka: {}, postgres: {}, home: {}, cache: {}}

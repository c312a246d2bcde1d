/* Kafka and Postgres, for a stack that has its own. Neither runs as root. */
#include <glob.h>
#include <libpq-fe.h>
#include <pwd.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "sdk/cli/stack/member.h"
#include "sdk/cli/stack/port.h"
#include "sdk/cli/stack/tls.h"

enum { JAVA_OPTIONS_MAX = 32, CLUSTER_ID_BYTES = 23, PASSWORD_MAX_BYTES = 256 };
enum { KAFKA_NETWORK_THREADS_MAX = 3, KAFKA_IO_THREADS_MAX = 8 }; /* Its defaults. */
static const char KAFKA_FOLDER[] = "kafka-4.1.2";

/*
 * Begins a command that runs as `user`, with the member's folder mounted on /run in a namespace of
 * its own. So the stack's folder may lie where that user cannot go, such as in root's home.
 */
static int add_entry(const struct stack *stack, const struct member *member, const char *user,
                     struct words *words, struct dsec_error *err)
{
    const struct passwd *account = getpwnam(user);
    if (!account)
        return dsec_fail(err, DSEC_NOT_FOUND, 0,
                         "there is no user \"%s\" to run %s; install the package postgresql", user,
                         member->name);
    if (file_make_folders(stack->home_fd, member->name, 0700, err) < 0)
        return dsec_error_code(err);
    if (fchownat(stack->home_fd, member->name, account->pw_uid, account->pw_gid,
                 AT_SYMLINK_NOFOLLOW) < 0)
        return dsec_fail(err, DSEC_OS, errno, "give %s/%s to %s", stack->home, member->name, user);
    words_add(words, "unshare");
    words_add(words, "--mount");
    words_add(words, "--propagation=slave");
    words_add(words, "sh");
    words_add(words, "-c");
    words_add(words,
              "mount -n --bind \"$0\" /run && cd /run && exec setpriv --reuid=%u --regid=%u "
              "--clear-groups \"$@\"",
              account->pw_uid, account->pw_gid);
    words_add(words, "%s/%s", stack->home, member->name);
    return 0;
}

static int add_java(const struct stack *stack, const struct member *member, struct words *words,
                    struct dsec_error *err)
{
    SCOPED_MEMORY char *jars =
        text_format("%s/%s", config_text(stack->config, "stack.cache"), KAFKA_FOLDER);
    if (access(jars, R_OK) < 0)
        return dsec_fail(err, DSEC_NOT_FOUND, 0,
                         "Kafka is not in %s; run `dsec setup`, or set kafka.brokers", jars);
    if (add_entry(stack, member, "nobody", words, err) < 0)
        return dsec_error_code(err);
    words_add(words, "java");
    SCOPED_MEMORY char *options = text_copy(config_text(stack->config, "stack.java_options"));
    char *rest = NULL;
    int count = 0;
    for (char *option = strtok_r(options, " ", &rest); option;
         option = strtok_r(NULL, " ", &rest)) {
        if (++count > JAVA_OPTIONS_MAX)
            return dsec_fail(err, DSEC_INVALID, 0, "stack.java_options has more than %d words",
                             JAVA_OPTIONS_MAX);
        words_add(words, "%s", option);
    }
    words_add(words, "-XX:-UsePerfData");
    words_add(words, "-Djava.io.tmpdir=/run");
    words_add(words, "-Djava.net.preferIPv4Stack=true");
    words_add(words, "-Dlog4j2.level=WARN");
    words_add(words, "-cp");
    words_add(words, "%s/*", jars);
    return 0;
}

static int write_kafka_settings(const struct stack *stack, const struct member *member,
                                struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    buffer_format(&text, "listener.security.protocol.map=BROKER:%1$s,CONTROLLER:%1$s\n",
                  stack->tls ? "SSL" : "PLAINTEXT");
    if (stack->tls && stack_lend_certificate(stack, member, err) < 0)
        return dsec_error_code(err);
    if (stack->tls)
        buffer_format(&text, "ssl.client.auth=required\n"
                             "ssl.keystore.type=PEM\n"
                             "ssl.keystore.location=/run/host.pem\n"
                             "ssl.truststore.type=PEM\n"
                             "ssl.truststore.location=/run/ca.pem\n");
    buffer_format(&text, "listeners=BROKER://%s:%d,CONTROLLER://%s:%d\n", stack->host, member->port,
                  stack->host, member->controller_port);
    buffer_format(&text, "advertised.listeners=BROKER://%s:%d\n", stack->host, member->port);
    /* A static quorum keeps no address on disk, so the ports may change between starts. */
    buffer_format(&text, "controller.quorum.voters=1@%s:%d\n", stack->host,
                  member->controller_port);
    /* Threads beyond the cores only take turns with cold caches, and each wakes up when idle. */
    long cores = MAX(sysconf(_SC_NPROCESSORS_ONLN), 2);
    buffer_format(&text, "num.network.threads=%ld\nnum.io.threads=%ld\n",
                  MIN(cores / 2, KAFKA_NETWORK_THREADS_MAX), MIN(cores, KAFKA_IO_THREADS_MAX));
    buffer_format(&text, "process.roles=broker,controller\n"
                         "node.id=1\n"
                         "controller.listener.names=CONTROLLER\n"
                         "inter.broker.listener.name=BROKER\n"
                         "metadata.max.idle.interval.ms=0\n"
                         "group.coordinator.threads=1\n"
                         "log.dirs=/run/data\n"
                         "auto.create.topics.enable=false\n"
                         "offsets.topic.replication.factor=1\n"
                         "offsets.topic.num.partitions=1\n"
                         "group.initial.rebalance.delay.ms=0\n"
                         "group.min.session.timeout.ms=1000\n"
                         "log.cleaner.dedupe.buffer.size=8388608\n"
                         "log.index.size.max.bytes=1048576\n");
    return file_replace(stack->home_fd, "kafka/server.properties", text.data, text.size, 0644, err);
}

static int format_kafka(const struct stack *stack, const struct member *member,
                        struct dsec_error *err)
{
    SCOPED_WORDS words = {0};
    char id[CLUSTER_ID_BYTES];
    random_hex(id, sizeof id);
    id[sizeof id - 2] = 'A'; /* The last digit of 16 bytes in base64 has its low bits clear. */
    if (add_java(stack, member, &words, err) < 0)
        return dsec_error_code(err);
    words_add(&words, "kafka.tools.StorageTool");
    words_add(&words, "format");
    words_add(&words, "--cluster-id=%s", id);
    words_add(&words, "--config=/run/server.properties");
    return process_run((const char *const *)words.list, NULL, err) < 0
               ? dsec_wrap(err, "format Kafka's log")
               : 0;
}

int kafka_prepare(const struct stack *stack, const struct member *member, struct words *words,
                  struct dsec_error *err)
{
    if (add_java(stack, member, words, err) < 0 || write_kafka_settings(stack, member, err) < 0)
        return dsec_error_code(err);
    words_add(words, "kafka.Kafka");
    words_add(words, "/run/server.properties");
    return faccessat(stack->home_fd, "kafka/data/meta.properties", F_OK, 0) == 0
               ? 0
               : format_kafka(stack, member, err);
}

/* Debian keeps each major version apart. Data needs the one that made it; else take the newest. */
static int add_postgres(const struct stack *stack, const struct member *member, const char *program,
                        struct words *words, struct dsec_error *err)
{
    SCOPED_BUFFER made_by = {0};
    const char *version = "*";
    if (file_read(stack->home_fd, "postgres/data/PG_VERSION", PASSWORD_MAX_BYTES, &made_by, err) ==
        0)
        version = (const char *)made_by.data;
    SCOPED_MEMORY char *pattern = text_format("/usr/lib/postgresql/%.*s/bin/%s",
                                              (int)strcspn(version, "\n"), version, program);
    __attribute__((cleanup(globfree))) glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) != 0)
        return dsec_fail(err, DSEC_NOT_FOUND, 0,
                         "there is no %s; install the package postgresql, or set postgres.url",
                         pattern);
    if (add_entry(stack, member, "postgres", words, err) < 0)
        return dsec_error_code(err);
    words_add(words, "%s", found.gl_pathv[found.gl_pathc - 1]);
    return 0;
}

static int create_postgres(const struct stack *stack, const struct member *member,
                           struct dsec_error *err)
{
    SCOPED_WORDS words = {0};
    SCOPED_BUFFER password = {0};
    if (add_postgres(stack, member, "initdb", &words, err) < 0 ||
        file_remove_tree(stack->home_fd, "postgres/draft", err) < 0 ||
        file_read(stack->home_fd, "postgres.password", PASSWORD_MAX_BYTES, &password, err) < 0 ||
        file_replace(stack->home_fd, "postgres/password", password.data, password.size, 0644, err) <
            0)
        return dsec_error_code(err);
    static const char *const options[] = {"--pgdata=/run/draft",
                                          "--username=dsec",
                                          "--pwfile=/run/password",
                                          "--auth=scram-sha-256",
                                          "--encoding=UTF8",
                                          "--no-locale",
                                          "--no-sync",
                                          NULL};
    for (const char *const *option = options; *option; option++)
        words_add(&words, "%s", *option);
    int status = process_run((const char *const *)words.list, NULL, err);
    (void)unlinkat(stack->home_fd, "postgres/password", 0);
    if (status == 0 &&
        renameat(stack->home_fd, "postgres/draft", stack->home_fd, "postgres/data") < 0)
        status = dsec_fail(err, DSEC_OS, errno, "rename its folder");
    return status < 0 ? dsec_wrap(err, "create the database") : 0;
}

int postgres_prepare(const struct stack *stack, const struct member *member, struct words *words,
                     struct dsec_error *err)
{
    if (faccessat(stack->home_fd, "postgres/data", F_OK, 0) < 0 &&
        create_postgres(stack, member, err) < 0)
        return dsec_error_code(err);
    /* Its process is dead, but Postgres would take a zombie, or a reused pid, for a live server. */
    (void)unlinkat(stack->home_fd, "postgres/data/postmaster.pid", 0);
    if (add_postgres(stack, member, "postgres", words, err) < 0)
        return dsec_error_code(err);
    SCOPED_MEMORY char *rule =
        text_format("%s all all all scram-sha-256\n", stack->tls ? "hostssl" : "host");
    if (file_replace(stack->home_fd, "postgres/access.conf", rule, strlen(rule), 0644, err) < 0 ||
        (stack->tls && stack_lend_certificate(stack, member, err) < 0))
        return dsec_error_code(err);
    words_add(words, "-D/run/data");
    words_add(words, "--hba_file=/run/access.conf");
    if (stack->tls) {
        words_add(words, "--ssl=on");
        words_add(words, "--ssl_cert_file=/run/host.pem");
        words_add(words, "--ssl_key_file=/run/host.pem");
    }
    words_add(words, "--listen_addresses=%s", stack->host);
    words_add(words, "--port=%d", member->port);
    words_add(words, "--unix_socket_directories=");
    words_add(words, "--dynamic_shared_memory_type=mmap");
    /* A commit that a crash takes back is read from the log again. */
    words_add(words, "--synchronous_commit=off");
    /* Ids are random, so writes spread over whole indexes. These keep the indexes in memory, and
     * make checkpoints rare: after each, every page that changes is logged whole. */
    words_add(words, "--shared_buffers=512MB");
    words_add(words, "--max_wal_size=4GB");
    words_add(words, "--checkpoint_timeout=15min");
    words_add(words, "--wal_init_zero=off");
    return 0;
}

bool server_answers(const struct stack *stack, const struct member *member)
{
    if (member->role == ROLE_POSTGRES)
        return PQping(config_text(stack->config, "postgres.url")) == PQPING_OK;
    return port_answers(stack->host, member->port);
}

/* dsec-lifecycle: runs the sandboxes of one node. */
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <utlist.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/settings.h"
#include "common/keeper/keeper.h"
#include "common/rpc/address.h"
#include "services/lifecycle/calls/functions.h"
#include "services/lifecycle/container/hierarchy.h"
#include "services/lifecycle/membership.h"
#include "services/lifecycle/monitoring.h"
#include "services/lifecycle/pressure.h"
#include "services/lifecycle/sandbox/sandbox.h"
#include "services/lifecycle/serve/server.h"
#include "services/lifecycle/standing.h"

enum { WORKERS_MAX = 16, FLUSH_TIMEOUT_MS = 1000, LOOP_NICE = -15, MIB = 1024 * 1024 };

struct program {
    struct node node;
    struct rpc_server *server;
    char *address; /* Under which clients reach it. */
    struct membership *membership;
    struct monitoring monitoring;
};

static void log_kafka(const char *text)
{
    log_warning("kafka: %s", text);
}

static void on_layers_released(void *context, UNUSED const ProtobufCMessage *reply,
                               const struct dsec_error *error)
{
    struct node *node = context;
    if (error)
        log_warning("release the layers of dead sandboxes: %s", error->text);
    node->releasing_layers = false;
}

/* A crash may have come between a sandbox's death and the release of its layers. */
static void release_stale_layers(struct node *node)
{
    SCOPED_MEMORY char **holders =
        (char **)memory_new(node->core.reserved.sandboxes + 1, sizeof(*holders));
    Dsec__V1__LayerReleaseRequest request = DSEC__V1__LAYER_RELEASE_REQUEST__INIT;
    request.holders = holders;
    request.all_but = true;
    const struct sandbox *sandbox;
    DL_FOREACH(node->living, sandbox) {
        if (slot_has_room(&sandbox->slot))
            holders[request.n_holders++] = (char *)sandbox->id;
    }
    node->releasing_layers = true;
    images_release(node->images, &request, on_layers_released, node);
}

static int open_program(struct program *program, struct dsec_error *err)
{
    struct node *node = &program->node;
    struct event_base *loop = node->service->loop;
    const struct config *config = node->service->config;
    SCOPED_MEMORY char *journal_path = text_format("%s/journal", node->state_path);
    SCOPED_MEMORY char *images_address = text_format("unix:%s/" IMAGES_SOCKET, node->state_path);
    struct bus_options bus_options = bus_options_from_config(config, "lifecycle");
    bus_options.log = log_kafka;

    if (standing_open(node, err) < 0 || journal_open(journal_path, &node->journal, err) < 0 ||
        node_open_backends(node, err) < 0 ||
        hierarchies_open(config, false, &node->cgroups, err) < 0 || pressure_open(node, err) < 0 ||
        network_open(loop, config, wiring_on_denied, node, &node->network, err) < 0 ||
        store_open(config, &node->store, err) < 0 ||
        workers_new(loop, WORKERS_MAX, &node->workers, err) < 0 ||
        images_client_new(loop, node->state_path, &node->images, err) < 0 ||
        rpc_channel_new(loop, images_address, NULL, &node->images_channel, err) < 0 ||
        bus_new(loop, &bus_options, &node->bus, err) < 0)
        return err->code;
    loan_open(node);
    node->cdi = cdi_new();
    cdi_add_folders(node->cdi, config_text(config, "node.cdi"));
    node->core.devices = cdi_devices(node->cdi);
    node->core.incarnation = journal_incarnation(node->journal);
    node->outbox = outbox_new(loop, node->journal, node->bus);
    if (sandboxes_open(node, err) < 0 || server_open(node, &program->server, err) < 0)
        return err->code;
    release_stale_layers(node);

    if (rpc_address_advertise(rpc_server_address(program->server),
                              config_text(config, "node.address"), &program->address, err) < 0)
        return dsec_wrap(err, "node.address");
    node->address = program->address;
    if (membership_new(node, program->address, &program->membership, err) < 0)
        return err->code;
    return monitoring_open(&program->monitoring, node, program->membership, err);
}

/* Whatever calls back goes before what it calls. */
static void close_program(struct program *program)
{
    struct node *node = &program->node;
    struct dsec_error err;
    node->stopping = true;
    if (program->membership)
        membership_refill_keeper(program->membership);
    monitor_free(program->monitoring.monitor);
    pressure_close(node);
    workers_free(node->workers);
    functions_close(node);
    server_close(node, program->server);
    rpc_channel_free(node->images_channel);
    images_client_free(node->images);
    network_close(node->network);
    node_close_backends(node);
    sandboxes_close(node);
    loan_close(node);
    hierarchies_free(node->cgroups);
    if (node->outbox) {
        outbox_send_now(node->outbox);
        (void)bus_flush(node->bus, FLUSH_TIMEOUT_MS, &err); /* The journal has the rest. */
    }
    membership_free(program->membership);
    free(program->address);
    bus_free(node->bus);
    outbox_free(node->outbox);
    store_free(node->store);
    journal_close(node->journal);
    cdi_free(node->cdi);
    standing_close(node);
}

/* Every command passes through this thread twice, while the others and the spawner start and
 * destroy sandboxes. No thread or child inherits the favour. An operator's own choice stands. */
static void favour_loop(void)
{
    if (sched_getscheduler(0) != SCHED_OTHER || getpriority(PRIO_PROCESS, 0) != 0)
        return;
    if (sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0}) < 0 ||
        setpriority(PRIO_PROCESS, 0, LOOP_NICE) < 0)
        log_info("commands get no priority over starts: %s", strerror(errno));
}

static int run(struct service *service, struct dsec_error *err)
{
    const struct config *config = service->config;
    struct program program = {.node = {.service = service,
                                       .state_path = config_text(config, "node.state"),
                                       .core = {.node = config_text(config, "node.name"),
                                                .capacity = DSEC__V1__RESOURCES__INIT,
                                                .reserved = DSEC__V1__RESOURCES__INIT}}};
    struct node *node = &program.node;
    if (!node->core.node[0] || !node->state_path[0])
        return dsec_fail(err, DSEC_INVALID, 0, "node.name and node.state must be set");
    if (geteuid() != 0)
        return dsec_fail(err, DSEC_DENIED, 0, "running sandboxes needs root: use sudo");
    if (service->teardown)
        return node_teardown_backends(config, err) < 0 ? dsec_error_code(err)
                                                       : network_teardown(config, err);
    if (keeper_join(node->state_path, err) < 0)
        return err->code;
    /* A limit on file sizes is a full disk, not a reason to die. */
    (void)signal(SIGXFSZ, SIG_IGN);
    node->core.capacity.sandboxes = config_number(config, "node.sandboxes");
    node->core.capacity.cpu_millis = config_number(config, "node.cpus") * 1000;
    node->core.capacity.memory_mb = config_number(config, "node.memory") / MIB;
    node->core.capacity.disk_mb = config_number(config, "node.disk") / MIB;

    favour_loop();
    int result = open_program(&program, err);
    if (result == 0)
        service_loop(service);
    close_program(&program);
    return result;
}

int main(int argc, char **argv)
{
    return service_main(argc, argv, run);
}

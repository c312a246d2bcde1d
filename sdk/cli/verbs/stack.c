/* dsec up, restart, down and status. */
#include <string.h>

#include "common/base/text.h"
#include "common/config/host.h"
#include "common/host/host.h"
#include "common/model/projects.h"
#include "sdk/cli/display.h"
#include "sdk/cli/stack/member.h"
#include "sdk/cli/verbs/setup.h"
#include "sdk/cli/verbs/verbs.h"

enum { SWAP_MIN_BYTES = 1 << 20 };

static bool is_running(const struct stack *stack)
{
    for (size_t i = 0; i < stack->member_count; i++)
        if (member_is_running(&stack->members[i]))
            return true;
    return false;
}

static int run_up(struct invocation *call, struct dsec_error *err)
{
    int64_t nodes = 0;
    uint64_t swap_bytes = 0;
    const char *swap = option_text(call, "swap");
    if (option_count(call, "nodes", &nodes, err) < 0)
        return dsec_error_code(err);
    if (nodes > STACK_NODES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "--nodes must be at most %d", STACK_NODES_MAX);
    if (swap && (!text_parse_size(swap, &swap_bytes) || swap_bytes < SWAP_MIN_BYTES))
        return dsec_fail(err, DSEC_INVALID, 0,
                         "--swap must be a size of at least 1M, such as 4G, not \"%s\"", swap);
    SCOPED(stack_free) struct stack *stack = NULL;
    if (stack_claim(stack_home(option_text(call, "home")), true, &stack, err) < 0)
        return dsec_error_code(err);
    bool ran = is_running(stack);
    bool disk_limits = config_flag(stack->config, "container.disk_limits");
    if ((!ran && host_require(disk_limits, err) < 0) || stack_lay_out(stack, (int)nodes, err) < 0)
        return dsec_error_code(err);
    if ((swap && stack_swap_on(stack, swap_bytes, err) < 0) || stack_start(stack, err) < 0 ||
        unsetenv("DSEC_CONFIG") < 0 ||
        /* The clients' file lacks the services' login. */
        setenv("DSEC_KAFKA_PROPERTIES", config_text(stack->config, "kafka.properties"), 1) < 0 ||
        client_open_in(call, PROJECT_SHARED, err) < 0 ||
        provide_images(call->client, stack->config, err) < 0) {
        struct dsec_error ignored;
        if (!ran) /* Else it has sandboxes, which a failed repair must not cost. */
            (void)stack_stop(stack, &ignored);
        return dsec_error_code(err);
    }
    printf("The stack in %s is up, with %d node%s.\n", stack->home, stack->nodes,
           stack->nodes == 1 ? "" : "s");
    return 0;
}

static int run_restart(struct invocation *call, struct dsec_error *err)
{
    SCOPED(stack_free) struct stack *stack = NULL;
    const char *home = stack_home(option_text(call, "home"));
    if (stack_claim(home, false, &stack, err) < 0)
        return dsec_error_code(err);
    if (!is_running(stack))
        return dsec_fail(err, DSEC_CONFLICT, 0, "the stack in %s is down; run `dsec up`", home);
    if (stack_read_settings(stack, err) < 0 || stack_lay_out(stack, 0, err) < 0)
        return dsec_error_code(err);
    return stack_restart(stack, call->operands, err);
}

static int run_down(struct invocation *call, struct dsec_error *err)
{
    SCOPED(stack_free) struct stack *stack = NULL;
    const char *home = stack_home(option_text(call, "home"));
    if (stack_claim(home, false, &stack, err) < 0) {
        if (err->code != DSEC_NOT_FOUND)
            return dsec_error_code(err);
        printf("There is no stack in %s.\n", home);
        return 0;
    }
    if (stack_stop(stack, err) < 0)
        return dsec_error_code(err);
    printf("The stack in %s is down. Its log and images stay.\n", stack->home);
    return 0;
}

static json_t *describe_member(const struct stack *stack, const struct member *member)
{
    bool running = member_is_running(member);
    SCOPED_MEMORY char *monitor = stack_monitor_url(stack, member);
    return json_pack("{s:s, s:o?, s:b, s:o?, s:s?, s:o?}", "name", member->name, "pid",
                     running ? json_integer(member->pid) : NULL, "running", running, "address",
                     member->port ? json_sprintf("%s:%d", stack->host, member->port) : NULL,
                     "monitor", monitor, "node",
                     role_traits[member->role].per_node ? json_sprintf("node-%d", member->number)
                                                        : NULL);
}

static int run_status(struct invocation *call, struct dsec_error *err)
{
    SCOPED(stack_free) struct stack *stack = NULL;
    if (stack_open(stack_home(option_text(call, "home")), &stack, err) < 0)
        return dsec_error_code(err);
    json_t *services = json_array();
    for (size_t i = 0; i < stack->member_count; i++)
        (void)json_array_append_new(services, describe_member(stack, &stack->members[i]));
    SCOPED_MEMORY char *gateway = stack_gateway_url(stack);
    json_auto_t *status = json_pack("{s:o, s:s, s:s, s:s?}", "services", services, "kafka",
                                    stack->kafka, "postgres", stack->postgres, "gateway", gateway);
    if (option_text(call, "json"))
        display_json(status);
    else
        display_table(services, "name running pid address monitor node");
    return 0;
}

static const struct option_spec up_options[] = {
    {"nodes", 0, "N", "how many nodes to run (default: as before, or 1)"},
    {"swap", 0, "SIZE", "swap to a file of this size until `dsec down`, such as 4G"},
    {0},
};

const struct verb stack_verbs[] = {
    {"up", "", "Start Kafka, Postgres and the services, or those of them that died",
     .options = {up_options}, .run = run_up},
    {"restart", "[NAME]...", "Restart the services, or these processes, in turn; sandboxes run on",
     .operands_max = OPERANDS_ANY, .run = run_restart},
    {"down", "", "Destroy all sandboxes and stop the stack; the log and images stay",
     .run = run_down},
    {"status", "", "Show the stack's processes and addresses", .options = {json_option},
     .run = run_status},
    {0},
};

/* dsec node ls, cordon, uncordon and drain. */
#include <stdio.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "sdk/cli/display.h"
#include "sdk/cli/node_rows.h"
#include "sdk/cli/verbs/verbs.h"

enum { DRAIN_TIMEOUT_MS = 3600 * 1000, DRAIN_POLL_MS = 250, EVICTION_TIMEOUT_MS = 120 * 1000 };

static double number_in(const json_t *row, const char *key)
{
    return json_number_value(json_object_get(row, key));
}

static int run_ls(struct invocation *call, struct dsec_error *err)
{
    if (option_text(call, "json"))
        return display_view(call, "nodes", NULL, "", err);
    json_auto_t *rows = NULL;
    if (await_json(dsec_list(call->client, "nodes", NULL), NULL, &rows, err) < 0)
        return dsec_error_code(err);
    node_rows_spell(rows);
    display_table(rows, "name state address sandboxes cpus memory_mb available_memory_mb labels");
    return 0;
}

typedef struct dsec_call *node_change(struct dsec_client *client, const char *node);

static int change_each(struct invocation *call, node_change *change, struct dsec_error *err)
{
    for (const char **name = call->operands; *name; name++)
        if (await_done(change(call->client, *name), err) < 0)
            return dsec_error_code(err);
    return 0;
}

static int run_cordon(struct invocation *call, struct dsec_error *err)
{
    return change_each(call, dsec_node_cordon, err);
}

static int run_uncordon(struct invocation *call, struct dsec_error *err)
{
    return change_each(call, dsec_node_uncordon, err);
}

/* DSEC_CONFLICT if the node still has work at the deadline. */
static int wait_until_empty(struct invocation *call, const char *name, node_change *change,
                            int64_t deadline_ms, struct dsec_error *err)
{
    for (bool told = false;; told = true) {
        json_auto_t *left = NULL;
        if (await_json(change(call->client, name), NULL, &left, err) < 0)
            return dsec_error_code(err);
        double sandboxes = number_in(left, "sandboxes"), calls = number_in(left, "calls");
        if (sandboxes + calls == 0)
            return 0;
        if (clock_now_ms() >= deadline_ms)
            return dsec_fail(err, DSEC_CONFLICT, 0,
                             "%s stays cordoned, and is not empty (sandboxes: %.0f, function "
                             "calls: %.0f)%s",
                             name, sandboxes, calls,
                             option_text(call, "force") ? "" : "; --force ends what is left");
        if (!told)
            (void)fprintf(stderr, "%s %s (sandboxes: %.0f, function calls: %.0f)\n",
                          change == dsec_node_evict ? "Ending the work of" : "Waiting for", name,
                          sandboxes, calls);
        clock_sleep_ms(DRAIN_POLL_MS);
        if (check_interrupt(err) < 0)
            return dsec_error_code(err);
    }
}

static int run_drain(struct invocation *call, struct dsec_error *err)
{
    int64_t timeout_ms = DRAIN_TIMEOUT_MS;
    if (text_equal(option_text(call, "timeout"), "0"))
        timeout_ms = 0;
    else if (option_ms(call, "timeout", &timeout_ms, err) < 0)
        return dsec_error_code(err);
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    if (run_cordon(call, err) < 0)
        return dsec_error_code(err);
    for (const char **name = call->operands; *name; name++) {
        int status = wait_until_empty(call, *name, dsec_node_cordon, deadline_ms, err);
        if (status == DSEC_CONFLICT && option_text(call, "force"))
            status = wait_until_empty(call, *name, dsec_node_evict,
                                      clock_now_ms() + EVICTION_TIMEOUT_MS, err);
        if (status < 0)
            return status;
        printf("%s is empty, and stays cordoned until `dsec node uncordon`.\n", *name);
    }
    return 0;
}

static const struct option_spec drain_options[] = {
    {"timeout", 0, "SECONDS", "how long to wait (default: 3600)"},
    {"force", 0, NULL, "then end what is left, as lost, instead of failing"},
    {0},
};

const struct verb node_verbs[] = {
    {"node ls", "", "List nodes, with their state, use and labels", .options = {json_option},
     .needs_client = true, .run = run_ls},
    {"node cordon", "NODE...", "Give a node no new work", 1, OPERANDS_ANY, .needs_client = true,
     .run = run_cordon},
    {"node uncordon", "NODE...", "Let a node take work again", 1, OPERANDS_ANY,
     .needs_client = true, .run = run_uncordon},
    {"node drain", "NODE...", "Cordon a node, and wait until it is empty", 1, OPERANDS_ANY,
     .options = {drain_options}, .needs_client = true, .run = run_drain},
    {0},
};

/* The link to a sandbox's init, and the judgement of whose fault a failure is. */
#include <errno.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/lifecycle/sandbox/grader.h"
#include "services/lifecycle/sandbox/worker.h"
#include "services/lifecycle/serve/step.h"

#define ENTRY_POINT_PROCESS "entrypoint"

enum {
    DEATH_WINDOW_MS = 10000, /* How long before init's death a fault of the host explains it. */
    AUDIT_DELAY_MS = 3000,
    FLOOD_BYTES = 8 * 1024 * 1024,
    SYSCALL_NAME_SIZE = 64,
};

/* The value of a repeated `bytes` field, which borrows its texts. */
struct words {
    ProtobufCBinaryData *items;
    size_t count;
};

static void words_add(struct words *words, char *const *texts, size_t count)
{
    words->items = memory_resize(words->items, words->count + count + 1, sizeof(*words->items));
    for (size_t i = 0; i < count; i++)
        words->items[words->count++] = (ProtobufCBinaryData){strlen(texts[i]), (uint8_t *)texts[i]};
}

static int find_fault(struct sandbox *sandbox, int64_t since_time_ms, bool ask_backend,
                      struct dsec_error *err)
{
    struct node *node = sandbox->node;
    int64_t window_ms = clock_wall_ms() - since_time_ms;
    if (images_check_reads(node->images, sandbox->layers, sandbox->layer_count, since_time_ms,
                           err) == 0 &&
        (!ask_backend ||
         sandbox->ops->host_fault(sandbox->box, window_ms > 0 ? (uint64_t)window_ms : 1, err) == 0))
        return 0;
    node->counters.platform_faults++;
    err->code = DSEC_PLATFORM;
    return DSEC_PLATFORM;
}

int sandbox_vet(struct sandbox *sandbox, const Dsec__V1__InitReply *reply, int64_t began_time_ms,
                bool strict, struct dsec_error *err)
{
    const Dsec__V1__InitError *error = reply->error;
    const Dsec__V1__CommandResult *result = reply->result;
    if (!sandbox->audit_at_ms && !sandbox->grader) {
        sandbox->audit_at_ms = clock_now_ms() + AUDIT_DELAY_MS;
        sandbox_changed(sandbox);
    }
    if (error && (error->kind == DSEC__V1__INIT_ERROR__KIND__HOST_MEMORY ||
                  error->kind == DSEC__V1__INIT_ERROR__KIND__INTERNAL)) {
        if (sandbox->ops->has_own_kernel) {
            sandbox_wreck(sandbox, error->text);
            return dsec_fail(err, DSEC_SANDBOX_ENDED, 0, "%s", error->text);
        }
        sandbox->node->counters.platform_faults++;
        return dsec_fail(err, DSEC_PLATFORM, 0, "%s", error->text);
    }
    /* A background process began before the call that waits for it. */
    int64_t ran_ms = result ? (int64_t)(result->duration_us / 1000) : 0;
    if (clock_wall_ms() - ran_ms < began_time_ms)
        began_time_ms = clock_wall_ms() - ran_ms;
    if (result && result->truncated &&
        (result->stdout_total_bytes > FLOOD_BYTES || result->stderr_total_bytes > FLOOD_BYTES))
        violations_add(sandbox, "output_flood", "more than 8 MiB of output", 1);

    bool failed = error ? error->os_errno != ENOENT && error->os_errno != 0
                        : result && (result->exit_code != 0 ||
                                     result->outcome != DSEC__V1__COMMAND_RESULT__OUTCOME__EXITED);
    if (result && result->outcome == DSEC__V1__COMMAND_RESULT__OUTCOME__TIMEOUT &&
        images_check_waits(sandbox->node->images, sandbox->layers, sandbox->layer_count,
                           began_time_ms, err) < 0) {
        sandbox->node->counters.platform_faults++;
        return err->code = DSEC_PLATFORM;
    }
    return find_fault(sandbox, began_time_ms, strict || failed, err);
}

void sandbox_wreck(struct sandbox *sandbox, const char *why)
{
    struct dsec_error err;
    if (sandbox->slot.record->ending)
        return;
    bool is_ours = find_fault(sandbox, clock_wall_ms() - DEATH_WINDOW_MS, true, &err) < 0;
    if (is_ours)
        dsec_error_prefix(&err, "%s", why);
    else
        dsec_error_set(&err, DSEC_PLATFORM, 0, "%s", why);

    if (sandbox->awaits_hello) {
        sandbox_fail_start(sandbox, &err);
    } else if (is_ours) {
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_PLATFORM, err.text);
    } else {
        violations_add(sandbox, "wrecked", why, 1);
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_WRECKED, why);
    }
}

static void on_entry_point(void *context, const Dsec__V1__InitReply *reply)
{
    struct sandbox *sandbox = context;
    if (!reply)
        return;
    if (reply->error)
        log_warning_about(SANDBOX_SUBJECT(sandbox), "start its entry point: %s",
                          reply->error->text);
    sandbox->slot.record->entry_point_started = true;
    sandbox->unsaved = true;
    sandbox_changed(sandbox);
}

/* Init starts a process of one name only once, so this may be repeated. */
static int start_entry_point(struct sandbox *sandbox, struct dsec_error *err)
{
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    const Dsec__V1__ImageConfig *config = record->plan->config;
    if (!record->plan->spec->start || record->plan->grading || record->entry_point_started ||
        secrets_are_missing(sandbox))
        return 0;
    if (!config || config->n_entrypoint + config->n_cmd == 0)
        return dsec_fail(err, DSEC_INVALID, 0, "start= needs an image with an ENTRYPOINT or a CMD");

    struct words arguments = {0};
    words_add(&arguments, config->entrypoint, config->n_entrypoint);
    words_add(&arguments, config->cmd, config->n_cmd);
    SCOPED_MEMORY ProtobufCBinaryData *items = arguments.items;
    Dsec__V1__CommandSpec command = DSEC__V1__COMMAND_SPEC__INIT;
    command.argv = items;
    command.n_argv = arguments.count;
    Dsec__V1__CommandSpawn spawn = DSEC__V1__COMMAND_SPAWN__INIT;
    spawn.process = ENTRY_POINT_PROCESS;
    spawn.command = &command;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_SPAWN;
    request.spawn = &spawn;
    const struct link_call_handlers handlers = {.done = on_entry_point};
    return link_call_start(sandbox->link, &request, &handlers, sandbox, NULL, err);
}

static void on_ready(void *context, const Dsec__V1__InitReply *hello)
{
    struct sandbox *sandbox = context;
    if (sandbox->awaits_hello)
        sandbox_action_done(sandbox);
    if (sandbox->slot.record->plan->grading) {
        grader_run(sandbox);
        return;
    }
    /* These were recorded just before the last link ended. */
    for (size_t i = 0; i < hello->n_held_ids; i++)
        if (!steps_include(sandbox, hello->held_ids[i]))
            link_acknowledge(sandbox->link, hello->held_ids[i]);
}

static void on_notice(void *context, const Dsec__V1__InitNotice *notice)
{
    struct sandbox *sandbox = context;
    char name[SYSCALL_NAME_SIZE];
    sandbox->ops->syscall_name(notice->architecture, notice->refused_syscall, name, sizeof(name));
    violations_add(sandbox, "syscall", name, notice->count > 0 ? notice->count : 1);
}

static void on_ended(void *context, enum link_end end, const char *why)
{
    struct sandbox *sandbox = context;
    if (end == LINK_BREACHED || sandbox->awaits_hello) {
        SCOPED_MEMORY char *detail = text_format("the link to its init broke: %s", why);
        sandbox_wreck(sandbox, detail);
    }
    sandbox_disconnect(sandbox);
    sandbox_changed(sandbox);
}

/* `hidden` gets those that are in no record, and must outlive the result. */
static struct words environment(const struct sandbox *sandbox, struct buffer *hidden)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    struct words variables = {0};
    if (plan->config)
        words_add(&variables, plan->config->env, plan->config->n_env);
    for (size_t i = 0; plan->grading && i < plan->grading->n_images; i++) {
        const Dsec__V1__ImageConfig *config = plan->grading->images[i]->config;
        if (config)
            words_add(&variables, config->env, config->n_env);
    }
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    size_t count = 0;
    SCOPED_MEMORY const char **of_devices =
        cdi_variables(sandbox->node->cdi, record->devices, record->n_devices, &count);
    words_add(&variables, (char *const *)of_devices, count);
    words_add(&variables, plan->spec->env, plan->spec->n_env);
    buffer_append(hidden, sandbox->secrets.data, sandbox->secrets.size);
    worker_list_settings(sandbox, hidden);
    worker_list_secrets(sandbox, hidden);
    for (size_t at = 0; at < hidden->size;) {
        char *entry = (char *)hidden->data + at;
        words_add(&variables, &entry, 1);
        at += strlen(entry) + 1;
    }
    return variables;
}

const Dsec__V1__Disk *sandbox_disk(const struct sandbox *sandbox)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    return plan && plan->config ? plan->config->disk : NULL;
}

bool sandbox_has_init(const struct sandbox *sandbox)
{
    const Dsec__V1__Disk *disk = sandbox_disk(sandbox);
    return !disk || disk->has_init;
}

int sandbox_connect(struct sandbox *sandbox, struct dsec_error *err)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    if (!sandbox_has_init(sandbox))
        return 0;
    sandbox_disconnect(sandbox);
    int fd = -1;
    if (worker_open(sandbox, err) < 0 || sandbox->ops->connect(sandbox->box, &fd, err) < 0)
        return err->code;

    SCOPED_BUFFER hidden = {0};
    struct words variables = environment(sandbox, &hidden);
    SCOPED_MEMORY ProtobufCBinaryData *items = variables.items;
    Dsec__V1__InitHello hello = DSEC__V1__INIT_HELLO__INIT;
    hello.env = items;
    hello.n_env = variables.count;
    hello.user = plan->spec->user[0] || !plan->config ? plan->spec->user : plan->config->user;
    if (plan->config)
        hello.cwd = (ProtobufCBinaryData){strlen(plan->config->working_dir),
                                          (uint8_t *)plan->config->working_dir};
    if (hello.cwd.len == 0 && plan->spec->start_at_home)
        hello.cwd = (ProtobufCBinaryData){1, (uint8_t *)"~"};
    const struct link_handlers handlers = {on_ready, on_notice, on_ended};
    struct event_base *loop = sandbox->node->service->loop;
    if (link_new(loop, fd, &hello, &handlers, sandbox, &sandbox->link, err) < 0)
        return err->code;
    steps_join(sandbox);
    return start_entry_point(sandbox, err);
}

void sandbox_disconnect(struct sandbox *sandbox)
{
    link_free(pointer_move(&sandbox->link));
    worker_disconnect(sandbox);
    steps_disconnect(sandbox);
    calls_disconnect(sandbox);
}

/* A slot's actions, as calls to imagecache and the backend. */
#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/lifecycle/results.h"
#include "services/lifecycle/sandbox/grader.h"
#include "services/lifecycle/sandbox/sandbox.h"
#include "services/lifecycle/sandbox/worker.h"

enum { DESTROY_RETRY_MS = 1000 };

static void count_start(const struct sandbox *sandbox)
{
    struct node *node = sandbox->node;
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    if (record->ending) {
        node->counters.start_failures +=
            record->ending->reason == DSEC__V1__END_REASON__END_START_FAILED ||
            record->ending->reason == DSEC__V1__END_REASON__END_PLATFORM;
        return;
    }
    for (size_t i = 0; node->backends[i].ops; i++)
        if (node->backends[i].ops == sandbox->ops)
            histogram_add(&node->counters.starts[i],
                          (clock_wall_ms() - record->start_time_ms) * 1000);
}

void sandbox_action_done(struct sandbox *sandbox)
{
    if (sandbox->slot.action == SLOT_START)
        count_start(sandbox);
    sandbox->awaits_hello = false;
    loan_end_action(sandbox);
    slot_action_done(&sandbox->node->core, &sandbox->slot, sandbox->found_frozen, clock_now_ms());
    sandbox->unsaved = true;
    sandbox_changed(sandbox);
}

static void on_died(void *context, const char *why)
{
    sandbox_wreck(context, why);
}

static void on_evidence(void *context, UNUSED enum backend_evidence kind, const char *detail)
{
    violations_add(context, "system_binary", detail, 0);
}

static int open_box(struct sandbox *sandbox, struct dsec_error *err)
{
    const struct backend_observer observer = {on_died, on_evidence, sandbox};
    if (sandbox->box)
        return 0;
    const char *name = sandbox->slot.record->plan->spec->backend;
    const struct node_backend *backend = node_find_backend(sandbox->node, name);
    if (!backend)
        return dsec_fail(err, DSEC_INVALID, 0, "there is no backend \"%s\"", name);
    sandbox->ops = backend->ops;
    return backend->ops->box_new(backend->handle, sandbox->id, &observer, &sandbox->box, err);
}

static void release_box(struct sandbox *sandbox)
{
    if (sandbox->box)
        sandbox->ops->release(pointer_move(&sandbox->box));
}

/* Layers */

void sandbox_free_layers(struct sandbox *sandbox)
{
    free(pointer_move(&sandbox->layers));
    sandbox->layer_count = 0;
}

static void add_layers(struct sandbox *sandbox, Dsec__V1__Layer *const *layers, size_t count)
{
    sandbox->layers = memory_resize((void *)sandbox->layers, sandbox->layer_count + count + 1,
                                    sizeof(*sandbox->layers));
    for (size_t i = 0; i < count; i++)
        sandbox->layers[sandbox->layer_count++] = layers[i]->digest;
}

static void list_layers(struct sandbox *sandbox)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    sandbox_free_layers(sandbox);
    add_layers(sandbox, plan->layers, plan->n_layers);
    if (!plan->grading)
        return;
    add_layers(sandbox, &plan->grading->kept, plan->grading->kept ? 1 : 0);
    for (size_t i = 0; i < plan->grading->n_images; i++)
        add_layers(sandbox, plan->grading->images[i]->layers, plan->grading->images[i]->n_layers);
}

/* Starting */

void sandbox_fail_start(struct sandbox *sandbox, const struct dsec_error *failure)
{
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.reason = DSEC__V1__END_REASON__END_START_FAILED;
    ending.detail = (char *)failure->text;
    if (failure->code == DSEC_INVALID || failure->code == DSEC_DENIED)
        ending.code = results_error(failure).code;
    sandbox_doom(sandbox, &ending);
    sandbox_action_done(sandbox);
}

/* Ends the start, and returns true, if a stage of it failed or it is no longer wanted. */
static bool start_is_over(struct sandbox *sandbox, const struct dsec_error *failure)
{
    if (failure)
        sandbox_fail_start(sandbox, failure);
    else if (sandbox->slot.record->ending)
        sandbox_action_done(sandbox);
    return sandbox->slot.action != SLOT_START;
}

static void on_wired(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct dsec_error err;
    if (start_is_over(sandbox, failure))
        return;
    sandbox->awaits_hello = true;
    if (!sandbox_has_init(sandbox))
        sandbox_action_done(sandbox);
    else if (sandbox_connect(sandbox, &err) < 0)
        sandbox_fail_start(sandbox, &err);
}

static void on_started(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct dsec_error err;
    /* A disk that could not be read is not to blame for failing to boot. */
    if (failure && images_check_reads(sandbox->node->images, sandbox->layers, sandbox->layer_count,
                                      sandbox->slot.record->start_time_ms, &err) < 0)
        failure = &err;
    if (start_is_over(sandbox, failure))
        return;
    if (!wiring_is_needed(sandbox))
        on_wired(sandbox, NULL);
    else if (wiring_apply(sandbox, on_wired, sandbox, &err) < 0)
        sandbox_fail_start(sandbox, &err);
}

static struct backend_disk describe_disk(const struct sandbox *sandbox)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    const Dsec__V1__Disk *disk = sandbox_disk(sandbox);
    if (!disk)
        return (struct backend_disk){0};
    struct backend_disk described = {true, disk->has_init, disk->uefi,
                                     .generic_hardware = disk->generic_hardware};
    if (plan->grading) {
        const Dsec__V1__GradeSpec *spec = plan->grading->spec;
        described.kept_layer = plan->n_layers;
        described.keep = (const char *const *)spec->keep;
        described.keep_count = spec->n_keep;
        described.exclude = (const char *const *)spec->exclude;
        described.exclude_count = spec->n_exclude;
    }
    return described;
}

static void on_mounted(void *context, const ProtobufCMessage *message,
                       const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    const Dsec__V1__LayerMountReply *reply = (const void *)message;
    if (start_is_over(sandbox, failure))
        return;
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    const Dsec__V1__SandboxSpec *wanted = record->plan->spec;
    size_t bind_count = 0;
    SCOPED_MEMORY const char **binds =
        cdi_binds(sandbox->node->cdi, record->devices, record->n_devices, &bind_count);
    const struct backend_spec spec = {
        .runtime = wanted->runtime,
        .layers = (const char *const *)reply->paths,
        .layer_files = reply->n_files == reply->n_paths ? (const char *const *)reply->files : NULL,
        .layer_count = reply->n_paths,
        .cpu_millis = wanted->cpu_millis,
        .memory_mb = wanted->memory_mb,
        .disk_mb = wanted->disk_mb,
        .pids = wanted->pids,
        .has_network = wiring_is_needed(sandbox),
        .best_effort = text_equal(wanted->qos, "best_effort"),
        .latency = text_equal(wanted->qos, "latency"),
        .protect = (const char *const *)wanted->protect,
        .protect_count = wanted->n_protect,
        .binds = binds,
        .bind_count = bind_count,
        .parent_id = record->plan->parent_id,
        .snapshot = record->plan->snapshot,
        .is_unique = record->plan->grading != NULL,
        .disk = describe_disk(sandbox),
    };
    loan_begin_action(sandbox);
    sandbox->ops->start(sandbox->box, &spec, on_started, sandbox);
}

void sandbox_launch(struct sandbox *sandbox)
{
    if (start_is_over(sandbox, NULL))
        return;
    list_layers(sandbox);
    Dsec__V1__LayerMountRequest request = DSEC__V1__LAYER_MOUNT_REQUEST__INIT;
    request.holder = (char *)sandbox->id;
    request.layers = sandbox->layers;
    request.n_layers = sandbox->layer_count;
    images_mount(sandbox->node->images, &request, on_mounted, sandbox);
}

static int check_plan(const struct node *node, const Dsec__V1__Plan *plan, struct dsec_error *err)
{
    const Dsec__V1__SandboxSpec *spec = plan->spec;
    const struct node_backend *backend = node_find_backend(node, spec->backend);
    if (!backend)
        return dsec_fail(err, DSEC_INVALID, 0, "node %s has no backend \"%s\"", node->core.node,
                         spec->backend);
    if (node_backend_offer(backend, err) < 0)
        return dsec_fail(err, DSEC_PLATFORM, 0, "node %s cannot run the backend %s: %s",
                         node->core.node, spec->backend, err->text);
    if (plan->config && plan->config->disk && !backend->ops->machine)
        return dsec_fail(err, DSEC_INVALID, 0, "the backend %s cannot boot a disk",
                         backend->ops->name);
    if (spec->runtime[0] && !node_backend_has_runtime(backend, spec->runtime))
        return dsec_fail(err, DSEC_INVALID, 0, "node %s has no runtime \"%s\"", node->core.node,
                         spec->runtime);
    for (size_t i = 0; i < plan->n_images; i++)
        if (plan->images[i]->hidden)
            return dsec_fail(err, DSEC_DENIED, 0, "image %s is hidden: only a grader may stack it",
                             plan->images[i]->name);
    return 0;
}

static void on_cleared(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct dsec_error err;
    /* A handle that was destroyed hears of no death. */
    release_box(sandbox);
    if (sandbox->may_have_remains)
        network_remove(sandbox->node->network, sandbox->id);
    if (start_is_over(sandbox, failure))
        return;
    if (open_box(sandbox, &err) < 0)
        sandbox_fail_start(sandbox, &err);
    else if (sandbox->slot.record->plan->grading)
        grader_prepare(sandbox);
    else
        sandbox_launch(sandbox);
}

static void start(struct sandbox *sandbox)
{
    struct dsec_error err;
    sandbox->slot.record->start_time_ms = clock_wall_ms();
    if (check_plan(sandbox->node, sandbox->slot.record->plan, &err) < 0 ||
        wiring_check(sandbox, &err) < 0 ||
        (sandbox->may_have_remains && open_box(sandbox, &err) < 0))
        sandbox_fail_start(sandbox, &err);
    else if (sandbox->may_have_remains)
        sandbox->ops->destroy(sandbox->box, NULL, on_cleared, sandbox);
    else
        on_cleared(sandbox, NULL);
}

/* Adopting, pausing and resuming */

static void on_done(void *context, const struct dsec_error *failure)
{
    if (failure)
        sandbox_doom_for(context, DSEC__V1__END_REASON__END_PLATFORM, failure->text);
    sandbox_action_done(context);
}

static void on_adopted(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct dsec_error err;
    if (!failure && !sandbox->slot.record->ending) {
        wiring_adopt(sandbox);
        (void)sandbox_connect(sandbox, &err); /* The next tick tries again. */
    }
    on_done(sandbox, failure);
}

static void adopt(struct sandbox *sandbox)
{
    struct dsec_error err;
    list_layers(sandbox);
    if (open_box(sandbox, &err) < 0)
        on_done(sandbox, &err);
    else
        sandbox->ops->adopt(sandbox->box, &sandbox->found_frozen, on_adopted, sandbox);
}

/* Destroying */

static void on_destroyed(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    if (failure) {
        /* Dead is only ever said of the dead. */
        log_error_about(SANDBOX_SUBJECT(sandbox), "destroy it: %s", failure->text);
        sandbox->slot.action = SLOT_NOTHING;
        loan_end_action(sandbox);
        sandbox->retry_at_ms = clock_now_ms() + DESTROY_RETRY_MS;
        return;
    }
    Dsec__V1__Usage *usage = sandbox->slot.record->usage;
    usage->cpu_us = sandbox->usage.cpu_us;
    usage->peak_memory_bytes = sandbox->usage.memory_peak_bytes;
    usage->disk_bytes = sandbox->usage.disk_bytes;
    release_box(sandbox);
    sandbox_free_layers(sandbox);
    secrets_drop(sandbox);
    worker_close(sandbox);
    network_remove(sandbox->node->network, sandbox->id);

    Dsec__V1__LayerReleaseRequest request = DSEC__V1__LAYER_RELEASE_REQUEST__INIT;
    request.holders = (char **)&sandbox->id;
    request.n_holders = 1;
    images_release(sandbox->node->images, &request, NULL, NULL);
    sandbox_action_done(sandbox);
}

static void destroy(void *context)
{
    struct sandbox *sandbox = context;
    struct dsec_error err;
    if (open_box(sandbox, &err) < 0) {
        on_destroyed(sandbox, NULL); /* Nothing can exist under an id that the backend refuses. */
    } else {
        sandbox->ops->destroy(sandbox->box, &sandbox->usage, on_destroyed, sandbox);
    }
}

void sandbox_act(struct sandbox *sandbox, enum slot_action action)
{
    struct dsec_error err;
    /* A start waits for its layers first, which no CPU time of its own would help. */
    if (action != SLOT_NOTHING && action != SLOT_START)
        loan_begin_action(sandbox);
    switch (action) {
    case SLOT_NOTHING:
        break;
    case SLOT_START:
        start(sandbox);
        break;
    case SLOT_ADOPT:
        adopt(sandbox);
        break;
    case SLOT_HOLD:
    case SLOT_PAUSE:
        sandbox->ops->pause(sandbox->box, action == SLOT_PAUSE, on_done, sandbox);
        break;
    case SLOT_RESUME:
        sandbox->ops->resume(sandbox->box, on_done, sandbox);
        break;
    case SLOT_REWIRE:
        if (wiring_apply(sandbox, on_done, sandbox, &err) < 0)
            on_done(sandbox, &err);
        break;
    case SLOT_DESTROY:
        if (sandbox->box && sandbox->slot.record->usage->steps > 0)
            violations_audit(sandbox, &sandbox->audit, destroy, sandbox);
        else
            destroy(sandbox);
        break;
    }
}

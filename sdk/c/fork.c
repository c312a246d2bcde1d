/* A sandbox's changes as a layer: as an image, or under the children of a fork. */
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "sdk/c/ask.h"
#include "sdk/c/create.h"
#include "sdk/c/node.h"
#include "sdk/c/options.h"

enum { CHILDREN_MAX = 4096 };

struct child {
    struct target *target; /* By name. */
    struct dsec_call *call;
};

struct forking {
    struct dsec_call *pack; /* Kept if it failed. */
    struct child *children;
    size_t count, next;
    uint64_t ttl_ms;
};

static struct dsec_call *pack(struct target *sandbox, Dsec__V1__PackCall *body, const char *step)
{
    Dsec__V1__SandboxCall message = DSEC__V1__SANDBOX_CALL__INIT;
    message.body_case = DSEC__V1__SANDBOX_CALL__BODY_PACK;
    message.pack = body;
    return node_call(sandbox, &message, step, NULL, NULL);
}

/* Fails the call if the node sent none. */
static const Dsec__V1__PackedLayer *packed_by(struct dsec_call *call, const struct dsec_call *child)
{
    const Dsec__V1__PackedLayer *packed = ((Dsec__V1__SandboxReply *)child->message)->packed;
    call->result.replayed = child->result.replayed;
    if (!packed)
        call_fail(call, DSEC_PLATFORM, "the node's answer has no layer");
    return packed;
}

static void registered(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__PackedLayer *packed = packed_by(call, child);
    if (packed)
        call_succeed_json(call, json_pack("{ss sI ss}", "name", packed->name, "version",
                                          (json_int_t)packed->version, "digest", packed->digest));
}

struct dsec_call *dsec_sandbox_pack_diff(struct dsec_sandbox *sandbox, const char *name,
                                         const struct dsec_pack_options *options)
{
    struct dsec_pack_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 ||
        check_name(NAME_IMAGE, name ? name : "", &err) < 0)
        return call_refused(&err);
    SCOPED_MEMORY ProtobufCBinaryData *exclude = bytes_of_list(ours.exclude);
    SCOPED_MEMORY ProtobufCBinaryData *scrub = bytes_of_list(ours.scrub_git);
    Dsec__V1__PackCall body = DSEC__V1__PACK_CALL__INIT;
    body.name = (char *)name;
    body.exclude = exclude;
    body.n_exclude = list_count(ours.exclude);
    body.scrub_git = scrub;
    body.n_scrub_git = list_count(ours.scrub_git);
    body.with_lowers = ours.standalone != 0;
    struct dsec_call *call = call_new(target_of(sandbox), NULL);
    return call_submit_then(call, pack(call->target, &body, ours.step), registered);
}

static void await_child(struct dsec_call *call);

static void child_known(struct dsec_call *call, struct dsec_call *child)
{
    struct forking *forking = call->state;
    if (child->error->code != DSEC_OK) {
        call_end_like(call, forking->pack ? forking->pack : child);
        return;
    }
    call_yield(call, HANDLE_SANDBOX, dsec_call_take_sandbox(child));
    forking->next++;
    await_child(call);
}

static void await_child(struct dsec_call *call)
{
    struct forking *forking = call->state;
    if (forking->next == forking->count)
        call_succeed(call);
    else
        call_try(call, pointer_move(&forking->children[forking->next].call), child_known);
}

static void create_children(struct dsec_call *call, const Dsec__V1__SandboxReply *reply)
{
    struct forking *forking = call->state;
    const Dsec__V1__PackedLayer *packed = reply->packed;
    Dsec__V1__ForkSandbox body = DSEC__V1__FORK_SANDBOX__INIT;
    body.parent_id = call->target->sandbox_id;
    body.parent_sequence = reply->sequence;
    body.packed = packed->layer;
    body.snapshot = packed->snapshot;
    body.ttl_ms = forking->ttl_ms;
    REQUEST(request, FORK, fork, &body);
    for (struct child *child = forking->children; child->target; child++)
        child->call = create_sandbox(child->target, child->target->sandbox, &request,
                                     call->target->secrets, 0);
    await_child(call);
}

/* Children outlive their parent, so a fork that is repeated after its end still finds them. */
static void find_children(struct dsec_call *call)
{
    struct forking *forking = call->state;
    for (struct child *child = forking->children; child->target; child++)
        child->call = ask_for_handle(child->target, ask_inspect(child->target, 0), HANDLE_SANDBOX);
    await_child(call);
}

static void packed(struct dsec_call *call, struct dsec_call *child)
{
    if (*child->result.reason) {
        ((struct forking *)call->state)->pack = call_hold(child);
        find_children(call);
    } else if (child->error->code != DSEC_OK) {
        call_adopt(call, child);
    } else if (packed_by(call, child)) {
        create_children(call, child->message);
    }
}

static void stop(struct dsec_call *call)
{
    struct forking *forking = call->state;
    for (size_t i = 0; i < forking->count; i++)
        call_drop(forking->children[i].call);
}

static void destroy(struct dsec_call *call)
{
    struct forking *forking = call->state;
    for (size_t i = 0; i < forking->count; i++)
        target_release(forking->children[i].target);
    dsec_call_free(forking->pack);
}

struct dsec_call *dsec_sandbox_fork(struct dsec_sandbox *sandbox, struct dsec_episode *const *into,
                                    size_t count, const struct dsec_fork_options *options)
{
    static const struct call_kind kind = {sizeof(struct forking), NULL, stop, destroy};
    struct target *parent = target_of(sandbox);
    struct dsec_fork_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 || options_time("ttl", ours.ttl_ms, &err) < 0)
        return call_refused(&err);
    if (count < 1 || count > CHILDREN_MAX)
        return call_invalid("a fork makes 1 to %d children", CHILDREN_MAX);
    for (size_t i = 0; parent && i < count; i++)
        if (!into[i] || target_of(into[i])->client != parent->client ||
            !text_equal(target_of(into[i])->job_id, parent->job_id))
            return call_invalid("a fork's episodes must be of the sandbox's own job and client");
    struct dsec_call *call = call_new(parent, &kind);
    if (!parent || call->over)
        return call;
    struct forking *forking = call->state;
    forking->ttl_ms = options_ms(ours.ttl_ms, 0, OPTIONS_MS_MAX);
    forking->children = call_own(call, memory_new(count + 1, sizeof(struct child)));
    for (; forking->count < count; forking->count++)
        forking->children[forking->count].target = target_sandbox(
            target_of(into[forking->count]), ours.name ? ours.name : parent->sandbox);
    Dsec__V1__PackCall body = DSEC__V1__PACK_CALL__INIT;
    body.memory = ours.memory != 0;
    return call_submit_try(call, pack(parent, &body, ours.step), packed);
}

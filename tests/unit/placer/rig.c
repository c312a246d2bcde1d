#include "tests/unit/placer/rig.h"

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/stored.h"

/* Declares `side`. */
#define EACH_SIDE(rig)                                                                             \
    for (struct side *side = (rig)->sides; side < (rig)->sides + RIG_SIDES; side++)

static void send_letter(struct side *side, const void *message)
{
    struct rig *rig = side->rig;
    rig->letters =
        memory_resize(rig->letters, (rig->letter_count | 1023) + 1, sizeof(struct letter));
    rig->letters[rig->letter_count++] =
        (struct letter){side->model->partition, protobuf_clone(message)};
}

static void append(void *context, UNUSED int32_t partition, const Dsec__V1__Event *event)
{
    static const char *const codes[] = {"ok",       "invalid",     "not_found", "conflict",
                                        "denied",   "quota",       "preempted", "ended",
                                        "platform", "unavailable", "lost"};
    struct rig *rig = ((struct side *)context)->rig;
    const Dsec__V1__Error *error = event->answer ? event->answer->error : NULL;
    if (event->body_case == DSEC__V1__EVENT__BODY_PLACED)
        buffer_format(&rig->seen, " @%s", event->placed->node);
    if (event->answer)
        buffer_format(&rig->seen, " %s", codes[error ? error->code : 0]);
    if (error)
        text_put(rig->message, sizeof(rig->message), "%s", error->message);
    send_letter(context, event);
}

static void order(void *context, UNUSED const char *node, const Dsec__V1__Order *message)
{
    static const char *const wants[] = {"", "run", "pause", "preempt", "kill"};
    buffer_format(&((struct side *)context)->rig->seen, " %s",
                  message->plan ? "start" : wants[message->want]);
}

static void post(void *context, const Dsec__V1__LedgerRecord *record)
{
    send_letter(context, record);
}

static void announce(void *context, const Dsec__V1__Demand *demand)
{
    send_letter(context, demand);
}

static void find_ends(void *context, UNUSED int32_t partition)
{
    ((struct side *)context)->wants_ends = true;
}

static void deliver(struct rig *rig, struct letter letter)
{
    struct model *model = rig->sides[letter.partition].model;
    const void *message = letter.message;
    if (letter.message->descriptor == &dsec__v1__event__descriptor)
        model_apply(model, message, model->next_offset);
    else if (letter.message->descriptor == &dsec__v1__ledger_record__descriptor)
        ledger_apply(rig->ledger, message, rig->ledger->next_offset);
    else
        placer_hear_demand(rig->sides[!letter.partition].placer, message);
    protobuf_free(letter.message);
}

static void tell_ends(struct rig *rig, struct side *side)
{
    side->wants_ends = false;
    bool late = rig->late_image.count > 0;
    placer_ends_found(side->placer, side->model->partition, side->model->next_offset,
                      catalog_next_offset(rig->catalog) + late);
    if (late) {
        placer_flush(side->placer);
        script_publish(rig->catalog, &rig->late_image);
        rig->late_image.count = 0;
    }
}

static void churn(struct rig *rig)
{
    SCOPED_MEMORY char *text = text_format("churn sandboxes=%d", rig->churn_trips--);
    const char *cursor = text;
    struct line line;
    line_next(&cursor, &line);
    assert_true(script_set_project(rig->catalog, &line));
}

static void settle(struct rig *rig)
{
    for (bool busy = true; busy;) {
        if (rig->churn_trips > 0)
            churn(rig);
        EACH_SIDE(rig)
        {
            placer_flush(side->placer);
        }
        busy = rig->letter_count > 0;
        for (size_t i = 0; i < rig->letter_count; i++)
            deliver(rig, rig->letters[i]);
        rig->letter_count = 0;
        EACH_SIDE(rig)
        {
            busy |= side->wants_ends;
            if (side->wants_ends)
                tell_ends(rig, side);
        }
    }
}

static void beat_one(struct rig *rig, const struct line *line)
{
    char *backend = line_text(line, "backend", "container");
    char *runtime = line_text(line, "runtime", "runc");
    char *label = line_text(line, "label", "plain");
    char *layer = script_digest(line_number(line, "layer", 0));
    Dsec__V1__Resources capacity = DSEC__V1__RESOURCES__INIT;
    capacity.sandboxes = (uint64_t)line_number(line, "room", 100);
    capacity.memory_mb = (uint64_t)line_number(line, "memory", 0);
    Dsec__V1__Resources reserved = DSEC__V1__RESOURCES__INIT;
    reserved.sandboxes = (uint64_t)line_number(line, "used", 0);
    EACH_SIDE(rig)
    {
        const struct model_host *host = model_host(side->model, line->words[0], 1);
        reserved.sandboxes += host ? host->reserved.sandboxes : 0;
        reserved.memory_mb += host ? host->reserved.memory_mb : 0;
        reserved.base_mb += host ? host->reserved.base_mb : 0;
    }
    Dsec__V1__MemoryUse memory = DSEC__V1__MEMORY_USE__INIT;
    memory.taken_mb = (uint64_t)line_number(line, "taken", 0);
    memory.budget_mb = (uint64_t)line_number(line, "budget", 0);
    memory.guess_mb = (uint64_t)line_number(line, "guess", 0);
    Dsec__V1__Device device = DSEC__V1__DEVICE__INIT, *devices = &device;
    device.name = line_text(line, "device", "example.org/gpu=0");
    uint64_t key = stored_key(script_digest(line_number(line, "overflow", 0)));
    Dsec__V1__StoredLayers stored = DSEC__V1__STORED_LAYERS__INIT;
    stored.keys = &key;
    stored.n_keys = 1;
    Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
    status.name = status.address = line->words[0];
    status.incarnation = 1;
    status.capacity = &capacity;
    status.reserved = &reserved;
    status.memory = memory.budget_mb ? &memory : NULL;
    status.closed = line_number(line, "closed", 0) != 0;
    status.overflow = line_number(line, "overflow", 0) != 0;
    status.stored = status.overflow ? &stored : NULL;
    status.backends = &backend;
    status.runtimes = &runtime;
    struct stored_cache cached;
    stored_cache_init(&cached);
    stored_cache_add(&cached, layer);
    status.cached = &cached.message;
    status.labels = &label;
    status.devices = &devices;
    status.n_backends = status.n_runtimes = status.n_labels = status.n_devices = 1;
    EACH_SIDE(rig)
    {
        placer_hear_node(side->placer, &status);
    }
}

static void beat(struct rig *rig)
{
    for (size_t i = 0; i < rig->node_count; i++)
        beat_one(rig, &rig->nodes[i]);
}

static void restart(struct rig *rig)
{
    EACH_SIDE(rig)
    {
        placer_free(side->placer);
        side->placer = placer_new(&(struct placer_options){.outlet = &side->outlet,
                                                           .catalog = rig->catalog,
                                                           .find_ends = find_ends,
                                                           .seed = 1,
                                                           .ledger = rig->ledger,
                                                           .partition_count = RIG_SIDES,
                                                           .post = post,
                                                           .announce = announce});
        placer_adopt(side->placer, side->model);
        for (int64_t i = side->model->requests_done; i < (int64_t)side->request_count; i++)
            placer_read_request(side->placer, side->model->partition, side->requests[i].data,
                                side->requests[i].len, i);
    }
    beat(rig);
}

const struct model_sandbox *rig_sandbox(const struct rig *rig, const char *name)
{
    const struct model_sandbox *found = NULL;
    for (size_t i = 0; i < RIG_SIDES; i++)
        for (const struct model_sandbox *box = rig->sides[i].model->sandboxes; box;
             box = box->hh.next)
            if (text_equal(box->name, name))
                found = box;
    return found;
}

static const struct model_sandbox *find_placed(const struct rig *rig, const char *project,
                                               size_t *ret_count)
{
    const struct model_sandbox *found = NULL;
    *ret_count = 0;
    for (size_t i = 0; i < RIG_SIDES; i++)
        for (const struct model_host *host = rig->sides[i].model->hosts; host; host = host->hh.next)
            for (const struct model_sandbox *box = host->sandboxes; box; box = box->host_next)
                if (text_equal(box->episode->job->project, project) && (*ret_count)++ == 0)
                    found = box;
    return found;
}

size_t rig_placed(const struct rig *rig, const char *project)
{
    size_t count;
    find_placed(rig, project, &count);
    return count;
}

static void ask(struct rig *rig, const struct line *line)
{
    struct side *side = &rig->sides[line_number(line, "on", 0)];
    size_t end = side->request_count + (size_t)line_number(line, "count", 1);
    side->requests = memory_resize(side->requests, end, sizeof(*side->requests));
    while (side->request_count < end) {
        size_t at = side->request_count++;
        side->requests[at] =
            rig_request(rig, line, at * RIG_SIDES + (size_t)side->model->partition);
        placer_read_request(side->placer, side->model->partition, side->requests[at].data,
                            side->requests[at].len, (int64_t)at);
    }
}

static void report(struct rig *rig, const char *text, const struct model_sandbox *sandbox)
{
    assert_non_null(sandbox);
    char whole[LINE_SIZE];
    text_put(whole, sizeof(whole), "%.*s job=%s id=%s", (int)strcspn(text, ";"), text,
             sandbox->episode->job->id, sandbox->id);
    assert_true(
        script_run(rig->sides[!model_sandbox(rig->sides[0].model, sandbox->id)].model, whole));
}

static void set_project(struct rig *rig, const struct line *line)
{
    const char *name = line->words[0];
    bool is_new = !projects_find(catalog_projects(rig->catalog), name);
    assert_true(script_set_project(rig->catalog, line));
    SCOPED_MEMORY char *script = text_format(
        "image python project=%s; ask open_job project=%s; ask open_job project=%s on=1; then",
        name, name, name);
    if (is_new)
        rig_run(rig, script);
}

static void set_node(struct rig *rig, const char *text, const char *name)
{
    size_t i = 0;
    while (i < rig->node_count && !text_equal(rig->nodes[i].words[0], name))
        i++;
    rig->node_count += i == rig->node_count;
    line_next(&text, &rig->nodes[i]);
    beat(rig);
}

static void pass_time(struct rig *rig, int64_t left_ms)
{
    for (; left_ms > 0; left_ms -= PLACER_TICK_MS) {
        EACH_SIDE(rig)
        {
            side->outlet.wall_ms = side->outlet.now_ms += PLACER_TICK_MS;
            placer_tick(side->placer);
        }
        beat(rig);
        settle(rig);
    }
}

static void run_line(struct rig *rig, const char *text, const struct line *line)
{
    const char *verb = line->words[0];
    const char *rest = strstr(text, verb) + strlen(verb), *cursor = rest;
    struct line argument;
    size_t count;
    line_next(&cursor, &argument);
    if (text_equal(verb, "ask"))
        ask(rig, &argument);
    else if (text_equal(verb, "image"))
        script_publish(rig->catalog, &argument);
    else if (text_equal(verb, "late"))
        line_next(&rest, &rig->late_image);
    else if (text_equal(verb, "project"))
        set_project(rig, &argument);
    else if (text_equal(verb, "node"))
        set_node(rig, rest, argument.words[0]);
    else if (text_equal(verb, "finish"))
        report(rig, "reaped", find_placed(rig, argument.words[0], &count));
    else if (text_equal(verb, "wait"))
        pass_time(rig, line_number(line, "ms", 0));
    else if (text_equal(verb, "restart"))
        restart(rig);
    else if (text_equal(verb, "then"))
        buffer_clear(&rig->seen);
    else
        report(rig, text, rig_sandbox(rig, line_text(line, "name", "main")));
}

void rig_run(struct rig *rig, const char *script)
{
    struct line line;
    for (const char *text = script; line_next(&script, &line); text = script) {
        run_line(rig, text, &line);
        settle(rig);
    }
}

struct rig *rig_new(void)
{
    struct rig *rig = memory_new(1, sizeof(*rig));
    EACH_SIDE(rig)
    {
        side->rig = rig;
        side->outlet = (struct outlet){1, 1, append, order, side};
        side->model = model_new((int32_t)(side - rig->sides));
    }
    rig->catalog = catalog_new();
    rig->ledger = ledger_new(0);
    rig_run(
        rig,
        "restart; image python; image tests layer=2 hidden=1; ask open_job; wait ms=3000; then");
    return rig;
}

void rig_free(struct rig *rig)
{
    EACH_SIDE(rig)
    {
        placer_free(side->placer);
        model_free(side->model);
        for (size_t i = 0; i < side->request_count; i++)
            free(side->requests[i].data);
        free(side->requests);
    }
    catalog_free(rig->catalog);
    ledger_free(rig->ledger);
    free(rig->letters);
    buffer_clear(&rig->seen);
    free(rig);
}

void rig_test_row(void **state)
{
    const struct rig_row *row = *state;
    struct rig *rig = rig_new();
    rig_run(rig, row->scenario);
    assert_string_equal(rig->seen.size ? (char *)rig->seen.data + 1 : "", row->seen);
    if (!strstr(rig->message, row->message))
        fail_msg("\"%s\" is not in \"%s\"", row->message, rig->message);
    rig_free(rig);
}

#include "common/base/buffer.h"
#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "services/reaper/reaper.h"
#include "tests/unit/model/script.h"

#define SANDBOX "; episode_opened; create; placed; started"
#define LEASED "job_created lease=5000 grace=20000" SANDBOX
#define WORKING "job_created lease=5000; episode_opened; create worker=1; placed; started"
#define SECOND(kind) "; create id=s-2 name=b " kind "; placed id=s-2; started id=s-2"

enum { NODE_TIMEOUT_MS = 10000, SENT_MAX = 8 };

/* A scenario has events, and these lines:
 *   wait ms=N [lease=0] [node=0] [bus=0] [incarnation=N] [epoch=N]   time passes; 0 silences
 *   hold id=ID order=N [node=NAME]                                   a node lists a sandbox
 *   restart                                                          a new reaper takes over
 *   crowd                                                            all the nodes that fit beat */
static const struct row {
    const char *name;
    const char *scenario;
    const char *sent;
} rows[] = {
    {"all is well", LEASED "; wait ms=60000", ""},
    {"an ended episode", LEASED "; episode_ended", "kill:episode_ended"},
    {"until it is dead", LEASED "; job_ended; wait ms=3000; reaped; wait ms=60000",
     "kill:job_ended kill:job_ended"},
    {"a sandbox on no node", SCRIPT_WAITING "; episode_ended", "reaped:episode_ended"},

    {"a lease runs out", LEASED "; wait ms=7000 lease=0", "preempted"},
    {"not before its time", LEASED "; wait ms=4900 lease=0; wait ms=9000", ""},
    {"nor while the bus is down",
     LEASED "; wait ms=4000 lease=0; wait ms=60000 bus=0; "
            "wait ms=4000 lease=0",
     ""},
    {"an old client holds nothing",
     LEASED "; preempted; paused; attached lease=5000; resumed; "
            "wait ms=7000 epoch=1",
     "preempted"},
    {"an attach that waits for nodes",
     LEASED "; preempted; paused; attached lease=5000; "
            "wait ms=9000 lease=0",
     ""},
    {"a job without a lease", SCRIPT_RUNNING "; wait ms=60000 lease=0", ""},
    {"a throw-away job", "job_created lease=5000 throw_away=1" SANDBOX "; wait ms=7000 lease=0",
     "job_ended kill:lease"},
    {"within the grace period", LEASED "; preempted; wait ms=19000", ""},
    {"after it", LEASED "; preempted; wait ms=21000", "job_ended kill:grace"},

    {"a worker holds the lease", WORKING "; wait ms=60000 lease=0", ""},
    {"also for a new reaper", WORKING "; restart; wait ms=60000 lease=0", ""},
    {"and leaves a whole one",
     WORKING "; wait ms=19000 lease=0; reaped reason=finished; wait ms=4900 lease=0", ""},
    {"which then runs out",
     WORKING "; wait ms=19000 lease=0; reaped reason=finished; wait ms=6000 lease=0", "preempted"},
    {"unless another runs",
     WORKING SECOND("worker=1") "; reaped reason=finished; wait ms=60000 lease=0", ""},
    {"a paused worker holds nothing", WORKING "; pause; paused; wait ms=7000 lease=0", "preempted"},
    {"nor does one that waits for room",
     "job_created lease=5000; episode_opened; create worker=1; wait ms=7000 lease=0", "preempted"},
    {"or for its secrets", WORKING "; expired; wait ms=7000 lease=0", "preempted"},
    {"or that must die", WORKING "; wait ms=3500 lease=0; episode_ended; wait ms=5900 lease=0",
     "kill:episode_ended kill:episode_ended preempted"},
    {"or whose node is lost", WORKING "; wait ms=19000 lease=0 node=0",
     "reaped:node_lost kill:node_lost preempted"},
    {"a worker's TTL waits for no trainer",
     WORKING "; wait ms=9000 lease=0; expired reason=ttl; reaped reason=ttl; wait ms=7000 lease=0",
     "condemned kill:ttl preempted"},
    {"a worker does not delay the end of a grace period",
     "job_created lease=5000 grace=20000; episode_opened; create worker=1; placed; started; "
     "preempted; wait ms=21000 lease=0",
     "job_ended kill:grace"},
    {"nor is it a trainer, for whom idle sandboxes wait",
     WORKING SECOND("") "; expired id=s-2; wait ms=60000 lease=0; attached lease=5000; "
                        "wait ms=9000",
     ""},

    {"idle, and the trainer is there", LEASED "; expired; wait ms=1000", "condemned kill:idle"},
    {"idle, since the trainer died",
     LEASED "; expired; wait ms=7000 lease=0; paused; "
            "attached lease=5000; resumed; wait ms=9000",
     "preempted"},
    {"used again", LEASED "; expired; expired reason=; wait ms=9000", ""},
    {"a TTL waits for the trainer",
     LEASED "; expired reason=ttl; wait ms=7000 lease=0; paused; "
            "attached lease=5000",
     "preempted condemned kill:ttl"},
    {"a TTL without a lease", SCRIPT_RUNNING "; expired reason=ttl", "condemned kill:ttl"},
    {"a violation to kill for", "job_created kill_on=network" SANDBOX "; violation",
     "condemned kill:violation:agent"},
    {"another", "job_created kill_on=network" SANDBOX "; violation kind=syscall", ""},

    {"a silent node", LEASED "; wait ms=13000 node=0", "reaped:node_lost kill:node_lost"},
    {"not while the bus is down", LEASED "; wait ms=60000 bus=0; wait ms=9000 node=0", ""},
    {"a node that came back empty", LEASED "; wait ms=2000 incarnation=2",
     "reaped:node_lost kill:node_lost"},
    {"a node after many that have gone",
     "job_created; crowd; wait ms=12000 node=0; wait ms=500" SANDBOX "; wait ms=3000", ""},
    {"a sandbox where it belongs", LEASED "; hold id=s-1 order=3", ""},
    {"one that nobody knows", LEASED "; hold id=s-9 order=3", "kill:orphan"},
    {"or not yet", LEASED "; hold id=s-9 order=5", ""},
    {"one on the wrong node", LEASED "; hold id=s-1 order=3 node=b", "kill:orphan"},
};

struct rig {
    struct outlet outlet;
    struct model *model;
    struct reaper *reaper;
    bool bus_up;
    Dsec__V1__Event *events[SENT_MAX];
    size_t event_count;
    struct buffer sent;
};

static void append(void *context, UNUSED int32_t partition, const Dsec__V1__Event *event)
{
    struct rig *rig = context;
    buffer_format(&rig->sent, " %s", model_event_type(event));
    if (event->body_case == DSEC__V1__EVENT__BODY_REAPED)
        buffer_format(&rig->sent, ":%s", model_reason_name(event->reaped->ending->reason));
    assert_true(rig->event_count < SENT_MAX);
    rig->events[rig->event_count++] = protobuf_clone(event);
}

static void order(void *context, UNUSED const char *node, const Dsec__V1__Order *message)
{
    assert_int_equal(message->want, DSEC__V1__WANT__WANT_DEAD);
    buffer_format(&((struct rig *)context)->sent, " kill:%s%s",
                  model_reason_name(message->ending->reason),
                  message->ending->agent_caused ? ":agent" : "");
}

static void probe(void *context, int32_t partition, const Dsec__V1__SilenceProbe *message)
{
    struct rig *rig = context;
    if (rig->bus_up)
        reaper_hear_probe(rig->reaper, partition, message);
}

static void settle(struct rig *rig)
{
    reaper_flush(rig->reaper);
    for (size_t i = 0; i < rig->event_count; i++) {
        assert_true(model_apply(rig->model, rig->events[i], rig->model->next_offset));
        protobuf_free(rig->events[i]);
        reaper_flush(rig->reaper);
    }
    rig->event_count = 0;
}

static void beat(struct rig *rig, const struct line *line)
{
    Dsec__V1__Holding holding = DSEC__V1__HOLDING__INIT, *holdings = &holding;
    holding.sandbox_id = line_text(line, "id", NULL);
    holding.order_offset = line_number(line, "order", 0);
    Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
    status.name = holding.sandbox_id ? line_text(line, "node", "a") : "a";
    status.incarnation = (uint64_t)line_number(line, "incarnation", 1);
    status.holdings = &holdings;
    status.n_holdings = holding.sandbox_id != NULL;
    reaper_hear_node(rig->reaper, &status);
}

static void crowd(struct rig *rig)
{
    for (int i = 0; i < REAPER_NODES_MAX; i++) {
        Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
        SCOPED_MEMORY char *name = text_format("n%d", i);
        status.name = name;
        reaper_hear_node(rig->reaper, &status);
    }
}

static void pass_time(struct rig *rig, const struct line *line)
{
    rig->bus_up = line_number(line, "bus", 1) != 0;
    for (int64_t left_ms = line_number(line, "ms", 0); left_ms > 0; left_ms -= REAPER_TICK_MS) {
        rig->outlet.wall_ms = rig->outlet.now_ms += REAPER_TICK_MS;
        Dsec__V1__Lease lease = DSEC__V1__LEASE__INIT;
        lease.job_id = "j-1";
        lease.epoch = (uint64_t)line_number(line, "epoch", 99);
        if (rig->bus_up && line_number(line, "lease", 1))
            reaper_hear_lease(rig->reaper, 0, &lease);
        if (rig->bus_up && line_number(line, "node", 1))
            beat(rig, line);
        reaper_tick(rig->reaper);
        settle(rig);
    }
}

static void test_row(void **state)
{
    const struct row *row = *state;
    struct rig rig = {.outlet = {1, 1, append, order, &rig}, .model = model_new(0)};
    rig.reaper = reaper_new(&(struct reaper_options){&rig.outlet, probe, 1, NODE_TIMEOUT_MS});
    reaper_adopt(rig.reaper, rig.model);
    const char *script = row->scenario;
    for (struct line line; line_next(&script, &line); settle(&rig)) {
        if (text_equal(line.words[0], "wait"))
            pass_time(&rig, &line);
        else if (text_equal(line.words[0], "hold"))
            beat(&rig, &line);
        else if (text_equal(line.words[0], "restart"))
            reaper_adopt(rig.reaper, rig.model);
        else if (text_equal(line.words[0], "crowd"))
            crowd(&rig);
        else
            assert_true(script_apply(rig.model, &line, rig.outlet.wall_ms));
    }
    assert_string_equal(rig.sent.size ? (char *)rig.sent.data + 1 : "", row->sent);
    reaper_free(rig.reaper);
    model_free(rig.model);
    buffer_clear(&rig.sent);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(rows)];
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        tests[i] = (struct CMUnitTest){rows[i].name, test_row, NULL, NULL, (void *)&rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

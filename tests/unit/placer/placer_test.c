#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/placer/fleet.h"
#include "tests/unit/placer/rig.h"

#define RUNNING "node a; ask create; started; then; "
#define FULL "node a room=1; ask create; started; then; "
#define WORKING                                                                                    \
    RUNNING "ask create name=w worker=loop sandbox_network=*.a.org:443; started name=w; then; "

static const struct rig_row rows[] = {
    {"a create", "node a; ask create; started", "@a start ok", ""},
    {"an order is repeated", "node a; ask create; wait ms=2500", "@a start start", ""},
    {"a repeat", RUNNING "ask create ttl=5", "ok", ""},
    {"a repeat under way", "node a; ask create; ask create; started", "@a start ok ok", ""},
    {"other arguments", RUNNING "ask create memory=64", "conflict", "other arguments"},
    {"a new placer goes on", "node a; ask create; restart; started; restart", "@a start start ok",
     ""},
    {"a start that fails", "node a; ask create; reaped reason=start_failed; ask create",
     "@a start platform @a start", "start_failed"},
    {"or never ends",
     "node a; ask create timeout=1000; wait ms=65000; then; wait ms=60000; "
     "reaped reason=start_failed",
     "platform", "start_failed"},

    {"a full node is passed over", "node a room=1 used=1; node b; ask create", "@b start", ""},
    {"and a closed one", "node a closed=1; node b used=90; ask create", "@b start", ""},
    {"and a small one", "node a memory=1024; node b used=90; ask create", "@b start", ""},
    {"and one too small for a machine's overhead",
     "node a memory=2048 backend=microvm; node b used=90 backend=microvm; "
     "ask create backend=microvm",
     "@b start", ""},
    {"measured memory counts", "node a budget=100 taken=60; node b used=50; ask create", "@b start",
     ""},
    {"with a guess for what the heartbeat has not seen",
     "node a budget=25 guess=9; ask create; "
     "ask create name=b; ask create name=c",
     "@a start @a start", ""},
    {"until the next one has",
     "node a budget=15 guess=9; ask create; started; ask create name=b; "
     "then; wait ms=1500",
     "@a start", ""},
    {"a machine is more than the guess",
     "node a budget=150 guess=9 backend=microvm; ask create backend=microvm", "", ""},
    {"and one without the runtime",
     "node a; node b used=90 runtime=direct; "
     "ask create runtime=direct",
     "@b start", ""},
    {"and one without the backend",
     "node a; node b used=90 backend=microvm; ask create backend=microvm", "@b start", ""},
    {"a node declines", "node a; node b used=50; ask create; declined", "@a start @b start", ""},
    {"waiting for room", FULL "ask create name=two; wait ms=9000; reaped", "@a start", ""},
    {"holds up nobody", FULL "ask create name=two; ask open_episode episode=other", "ok", ""},
    {"until the deadline", FULL "ask create name=two timeout=5000; wait ms=5500", "unavailable",
     "no node had room for 1 CPUs, 2048 MB"},
    {"layers attract", "node a; node b used=2 layer=1; ask create", "@b start", ""},
    {"within limits", "node a; node b used=20 layer=1; ask create", "@a start", ""},
    {"a link", "node a room=2; ask create link=x; node b; ask create name=db link=x",
     "@a start @a start", ""},
    {"a link waits for its node",
     "node a room=1; ask create link=x; started; node b; then; "
     "ask create name=db link=x timeout=1000; wait ms=1500",
     "unavailable", "linked"},

    {"a label", "node a; node b used=90 label=zone=b; ask create label=zone=b", "@b start", ""},
    {"one that no node has", RUNNING "ask create name=two label=gpu", "invalid", "the label gpu"},
    {"an odd one", RUNNING "ask create name=two label=a,b", "invalid", "node label"},
    {"no overflow at 80%", "node a used=80; node b overflow=1; ask create", "@a start", ""},
    {"above that", "node a used=81; node b overflow=1; ask create", "@b start", ""},
    {"of all the others", "node a used=99; node c used=50; node b overflow=1; ask create",
     "@c start", ""},
    {"that are open", "node a used=99; node c closed=1; node b overflow=1; ask create", "@b start",
     ""},
    {"only with the image", "node a used=99; node b overflow=2; ask create", "@a start", ""},
    {"and each of its layers",
     "node a used=99; node b overflow=1; image repo layer=3; ask create layers=repo", "@a start",
     ""},

    {"an unknown image", RUNNING "ask create name=two image=nope", "not_found", "no image nope"},
    {"one that was just imported", RUNNING "late fresh; ask create name=two image=fresh",
     "@a start", ""},
    {"a pin outlives its image", RUNNING "image python remove=0; ask create name=two", "@a start",
     ""},
    {"a hidden image", RUNNING "ask create name=two image=tests", "denied", "hidden"},
    {"as a layer", RUNNING "ask create name=two layers=tests@1", "denied", "hidden"},
    {"an unknown runtime", RUNNING "ask create name=two runtime=nope", "invalid", "runtime nope"},
    {"an absurd limit", RUNNING "ask create name=two memory=999999999", "invalid", "memory_mb"},
    {"a negative one", RUNNING "ask create name=two ttl=-1", "invalid", "ttl"},
    {"an odd name", RUNNING "ask create name=a\nb\xff", "invalid", "sandbox name \"a?b?\""},
    {"a bad variable", RUNNING "ask create name=two env=X", "invalid", "NAME=value"},
    {"a newer request", RUNNING "ask inspect version=2", "invalid", "version 2"},
    {"one without an id", RUNNING "ask inspect id=; ask inspect", "ok", ""},
    {"an unknown job", RUNNING "ask create job=nope", "not_found", "no job nope"},

    {"a worker, again", WORKING "ask create name=w worker=loop sandbox_network=*.a.org:443 grant=g",
     "ok", ""},
    {"with another command", WORKING "ask create name=w worker=other", "conflict", ""},
    {"with a bad rule", RUNNING "ask create name=w worker=x sandbox_network=nope", "invalid",
     "nope"},
    {"in a VM", RUNNING "ask create name=w worker=x backend=microvm", "invalid", "container"},
    {"it is not graded or forked", WORKING "ask grade of=w; ask fork name=c of=w", "denied denied",
     "a worker can be neither"},
    {"it works in its episode",
     WORKING "ask inspect by=w; ask create by=w; ask save_episode by=w; "
             "ask create name=b network=x.a.org:443 by=w",
     "ok ok ok @a start", ""},
    {"and in no other",
     WORKING
     "ask create name=b episode=other; started name=b; then; ask inspect episode=other by=w; "
     "ask create episode=new by=w; ask stop episode= id_of=b by=w",
     "denied denied denied", "another episode"},
    {"nor in another job", WORKING "ask open_job job=b; then; ask inspect job=b by=w", "denied",
     "another job"},
    {"it leaves the job alone", WORKING "ask open_job by=w; ask preempt_job by=w; ask end_job by=w",
     "denied denied denied", "a job"},
    {"and the reward",
     WORKING "ask end_episode reward=1 by=w; ask create name=b ends_episode=1 by=w",
     "denied denied", "end its episode"},
    {"nor does it end the episode through a sandbox",
     WORKING "ask create name=b ends_episode=1; started name=b; then; ask inspect name=b by=w; "
             "ask stop name=b by=w; ask set_ttl name=b ttl=1 by=w",
     "ok denied denied", "ends_episode"},
    {"and graders",
     WORKING "ask grade by=w; ask create name=grader-1 by=w; ask grade name=g; started name=g; "
             "ask inspect name=g by=w; ask stop id_of=g by=w; ask create name=g by=w",
     "denied denied @a start denied denied denied", "a grader"},
    {"and workers",
     WORKING "ask create name=b worker=x by=w; ask pause name=w by=w; "
             "ask set_network name=w by=w; ask fork name=c by=w",
     "denied denied denied denied", ""},
    {"it widens no network",
     WORKING "ask create name=b network=x.a.org by=w; ask set_network network=public by=w",
     "denied denied", "sandbox_network"},
    {"it has no say once its episode ends", WORKING "ask end_episode; ask inspect by=w", "denied",
     "has ended"},
    {"or it does", WORKING "reaped name=w reason=finished; ask inspect by=w", "denied",
     "has ended"},
    {"and no other sandbox has", WORKING "ask inspect by=main", "denied", ""},

    {"an end waits for the node", RUNNING "ask end_episode reward=1; wait ms=5000", "", ""},
    {"and is answered", RUNNING "ask end_episode reward=1; reaped; ask end_episode reward=1",
     "ok ok", ""},
    {"another reward", RUNNING "ask end_episode reward=1; ask end_episode reward=0", "conflict",
     "reward"},
    {"nothing starts afterwards", RUNNING "ask end_episode; ask create name=two", "ended",
     "episode task"},
    {"but what ran attaches", RUNNING "ask end_episode; reaped; ask create", "ok ok", ""},
    {"a job's name is used again", RUNNING "ask end_job; ask open_job; reaped; ask create",
     "ok ok @a start", ""},
    {"a pause", RUNNING "ask pause; paused; ask resume; resumed", "pause ok run ok", ""},
    {"a step is not repeated", RUNNING "ask pause step=1; paused; resumed; ask pause step=1",
     "pause ok ok", ""},
    {"with other arguments", RUNNING "ask save_episode step=1; ask save_episode step=1 digest=2",
     "ok conflict", "step"},
    {"a preemption", RUNNING "ask preempt_job epoch=1; paused; ask open_job; resumed",
     "preempt ok run ok", ""},
    {"a late copy of a pause",
     RUNNING "ask pause id=x; paused; ask resume; resumed; restart; then; ask pause id=x", "ok",
     ""},
    {"an early one", RUNNING "ask pause id=x; ask pause id=x; paused", "pause ok ok", ""},
    {"one of a preemption",
     RUNNING "ask preempt_job id=x; paused; ask open_job; resumed; then; ask preempt_job id=x",
     "ok", ""},
    {"one of an attach",
     RUNNING "ask open_job id=x; ask preempt_job; paused; then; ask open_job id=x", "ok", ""},
    {"after the job's end", "ask open_job id=x; ask end_job; then; ask open_job id=x; ask inspect",
     "ended not_found", "no job"},
    {"old handles",
     RUNNING "ask preempt_job; paused; ask open_job; resumed; then; "
             "ask create epoch=1; ask create epoch=2",
     "preempted ok", "attach"},
    {"a lower attempt", "ask open_job attempt=2; ask open_job attempt=1", "ok conflict",
     "attempt 2"},

    {"a grader needs no room",
     FULL "node b; ask grade layers=tests; started name=grader; "
          "verdict name=grader",
     "@a start ok", ""},
    {"grading again",
     RUNNING "ask grade; verdict name=grader; reaped name=grader reason=graded; "
             "then; ask grade; ask grade command=other",
     "ok conflict", ""},
    {"its node dies", RUNNING "ask grade; then; reaped name=grader by=reaper reason=node_lost",
     "lost", "grader"},
    {"its subject is gone", RUNNING "reaped reason=wrecked; ask grade", "ended", "wrecked"},
    {"it cannot be forked", RUNNING "ask grade layers=tests; then; ask fork of=grader name=child",
     "denied", "grader"},
    {"a fork goes where there is room", FULL "node b; ask fork name=child", "@b start", ""},
    {"one of memory waits beside its parent",
     FULL "node b; ask fork name=child snapshot=x timeout=1000; wait ms=1500", "unavailable",
     "beside its parent"},
    {"and starts there", RUNNING "node b layer=1; ask fork name=child snapshot=x", "@a start", ""},
    {"a snapshot's name is no path", RUNNING "ask fork name=child snapshot=../x", "invalid",
     "snapshot"},
    {"a fork is made once",
     RUNNING "ask fork name=child; started name=child; reaped; "
             "ask fork name=child layer=8",
     "@a start ok ok", ""},
};

static void assert_layers(const struct rig *rig, const char *name, const char *digits)
{
    const Dsec__V1__Plan *plan = rig_sandbox(rig, name)->plan->message;
    assert_int_equal(plan->n_layers, strlen(digits));
    for (size_t i = 0; i < plan->n_layers; i++)
        assert_string_equal(plan->layers[i]->digest, script_digest(digits[i] - '0'));
}

static void test_layers_are_pinned_and_stacked(UNUSED void **state)
{
    struct rig *rig = rig_new();
    rig_run(rig, "node a; image repo layer=3; ask create layers=repo; started; image repo layer=4; "
                 "ask create name=pinned layers=repo; ask create name=newer layers=repo@2; "
                 "ask create name=twice layers=python; ask fork name=child; started name=child; "
                 "ask grade of=child layers=tests");
    assert_layers(rig, "pinned", "13");
    assert_layers(rig, "newer", "14");
    assert_layers(rig, "twice", "1");
    assert_layers(rig, "child", "139");
    assert_layers(rig, "grader", "139");
    assert_true(rig_sandbox(rig, "grader")->plan->message->grading->images[0]->hidden);
    rig_free(rig);
}

static void test_a_burst_is_spread_evenly(UNUSED void **state)
{
    enum { NODES = 10, EACH_NODE = 60 };
    struct rig *rig = rig_new();
    char line[LINE_SIZE];
    for (int i = 0; i < NODES + NODES * EACH_NODE; i++) {
        text_put(line, sizeof(line), i < NODES ? "node n%d" : "ask create episode=e%d", i);
        rig_run(rig, line);
    }
    assert_int_equal(HASH_COUNT(rig->sides[0].model->hosts), NODES);
    for (const struct model_host *host = rig->sides[0].model->hosts; host; host = host->hh.next)
        assert_in_range(host->reserved.sandboxes, EACH_NODE - 6, EACH_NODE + 3);
    rig_free(rig);
}

static void test_nodes_that_have_gone_make_room(UNUSED void **state)
{
    struct rig *rig = rig_new();
    for (int i = 0; i < FLEET_NODES_MAX; i++) {
        Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
        SCOPED_MEMORY char *name = text_format("n%d", i);
        status.name = status.address = name;
        placer_hear_node(rig->sides[0].placer, &status);
    }
    rig->sides[0].outlet.now_ms += FLEET_GONE_MS + 1;
    rig_run(rig, "node a; ask create");
    assert_string_equal((char *)rig->seen.data, " @a start");
    rig_free(rig);
}

int main(void)
{
    enum { OTHERS = 3 };
    struct CMUnitTest tests[OTHERS + COUNT_OF(rows)] = {
        cmocka_unit_test(test_layers_are_pinned_and_stacked),
        cmocka_unit_test(test_a_burst_is_spread_evenly),
        cmocka_unit_test(test_nodes_that_have_gone_make_room),
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        tests[OTHERS + i] =
            (struct CMUnitTest){rows[i].name, rig_test_row, NULL, NULL, (void *)&rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

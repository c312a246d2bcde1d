#include "common/base/buffer.h"
#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/snapshot.h"
#include "tests/unit/model/script.h"

#define WAITING SCRIPT_WAITING
#define RUNNING SCRIPT_RUNNING

struct row {
    const char *name;
    const char *given;
    const char *when;
    const char *then; /* See summarise(). NULL: the event loses, and changes nothing. */
};

/* In RUNNING, `job_created` is at offset 0 and `placed` at 3. */
static const struct row rows[] = {
    {"a sandbox waits", "job_created; episode_opened", "create", "running open waiting"},
    {"a placement needs an order", WAITING, "placed", "running open placed !"},
    {"a start confirms it", WAITING "; placed", "started", "running open running"},
    {"the first placement counts", WAITING "; placed", "placed node=b attempt=1", NULL},
    {"a declined sandbox waits again", WAITING "; placed", "declined", "running open waiting"},
    {"a stale placement", WAITING "; placed; declined", "placed attempt=1", NULL},
    {"a stale refusal", WAITING "; placed; declined; placed", "declined attempt=1", NULL},
    {"a report of another node", WAITING "; placed", "started node=b", NULL},
    {"a report of another incarnation", WAITING "; placed", "started incarnation=2", NULL},
    {"a repeated report", RUNNING "; paused; resumed", "paused sequence=5", NULL},
    {"a name that is taken", RUNNING, "create id=s-2", NULL},
    {"an ended sandbox keeps its name", RUNNING "; reaped", "create id=s-2", NULL},
    {"one that never started does not", WAITING "; reaped by=reaper reason=no_room",
     "create id=s-2", "running open ended waiting"},
    {"a name is pinned", RUNNING, "create id=s-2 name=other digest=2", NULL},
    {"links share a node",
     "job_created; episode_opened; create link=x; placed; "
     "create id=s-2 name=db link=x",
     "placed id=s-2 node=b", NULL},

    {"a pause", RUNNING, "pause", "running open running !"},
    {"a report from before it", RUNNING "; pause", "paused order=3", "running open paused !"},
    {"its confirmation", RUNNING "; pause", "paused", "running open paused"},
    {"a call wakes it for good", RUNNING "; pause; paused; resumed; preempted; paused; attached",
     "resumed", "running open running"},
    {"a pause outlasts a preemption", RUNNING "; pause; paused; preempted; paused; attached",
     "paused", "running open paused"},
    {"a network change", RUNNING, "network_set", "running open running !"},
    {"a new TTL", RUNNING, "ttl_set", "running open running !"},
    {"voids an expiry", RUNNING "; expired reason=ttl; ttl_set", "condemned reason=ttl", NULL},
    {"and one that is on its way", RUNNING "; ttl_set", "expired reason=ttl order=3", NULL},
    {"but not its own", RUNNING "; ttl_set; resumed; expired reason=ttl", "condemned reason=ttl",
     "running open running !"},

    {"an episode ends", RUNNING, "episode_ended reward=1", "running ending=1 running !"},
    {"and is dead", RUNNING "; episode_ended reward=1", "reaped", "running ended=1 ended"},
    {"it ends once", RUNNING "; episode_ended reward=1", "episode_ended reward=0", NULL},
    {"a reward is a number", RUNNING, "episode_ended reward=nan", NULL},
    {"nothing is created in it", RUNNING "; episode_ended", "create id=s-2 name=other", NULL},
    {"or placed", WAITING "; episode_ended", "placed", NULL},
    {"a sandbox takes its episode along",
     "job_created; episode_opened; create ends_episode=1; placed; started; create id=s-2 name=db",
     "reaped reason=ttl", "running ending ended waiting"},
    {"unless it never ran", "job_created; episode_opened; create ends_episode=1",
     "reaped by=reaper reason=no_room", "running open ended"},
    {"a late start still dies", WAITING "; placed; episode_ended", "started",
     "running ending running !"},
    {"only its node knows it dead", RUNNING "; condemned", "reaped by=reaper", NULL},
    {"unless that is lost", RUNNING, "reaped by=reaper reason=node_lost", "running open lost"},
    {"lost is final", RUNNING "; reaped by=reaper reason=node_lost", "resumed", NULL},

    {"a preemption", RUNNING, "preempted", "preempted open running !"},
    {"nothing is created then", RUNNING "; preempted", "create id=s-2 name=other", NULL},
    {"an attach resumes", RUNNING "; preempted; paused", "attached", "running open paused !"},
    {"and voids an expiry", RUNNING "; attached", "preempted attach=0", NULL},
    {"and a grace period's end", RUNNING "; preempted; attached", "job_ended reason=grace attach=0",
     NULL},
    {"and idleness", RUNNING "; expired; preempted; attached", "condemned reason=idle", NULL},
    {"a higher attempt", RUNNING, "attached attempt=2", "running ending running !"},
    {"frees the names", RUNNING "; attached attempt=2; reaped", "episode_opened episode=e-2",
     "running ended ended open"},
    {"a lower one", RUNNING "; attached attempt=2", "attached attempt=1", NULL},
    {"a job ends with no reward", RUNNING, "job_ended", "ending ending running !"},
    {"and is forgotten", RUNNING "; job_ended", "reaped", ""},
    {"a name has one job", RUNNING, "job_created job=j-2", NULL},
    {"in each project", "job_created", "job_created job=j-2 project=other", "running running"},

    {"a grader gets no credential", "job_created; episode_opened", "create grader=1 worker=1",
     NULL},
    {"one verdict", "job_created; episode_opened; create grader=1; placed; verdict", "verdict",
     NULL},
    {"and only a grader's", RUNNING, "verdict", NULL},
    {"a request is decided once", RUNNING "; pause request=7", "resume request=7", NULL},
    {"also when it is forgotten", RUNNING "; pause request=7 done=7", "resume request=3", NULL},
    {"and at another offset", RUNNING "; pause request=7; resume request=8 done=8",
     "pause request=9 copy_of=7", NULL},
    {"a wild resume offset", RUNNING "; pause request=7 done=99", "pause request=8",
     "running open running !"},
    {"a step is taken once", RUNNING "; saved request=1 step=5", "saved request=2 step=5", NULL},
    {"a newer version", RUNNING, "job_ended version=2", NULL},
    {"another job's sandbox", RUNNING "; job_created job=j-2 project=other", "condemned job=j-2",
     NULL},
};

/* The state of each job, episode (with its reward) and sandbox ("!" if an order is outstanding). */
static void summarise(const struct model *model, struct buffer *text)
{
    for (const struct model_job *job = model->jobs; job; job = job->hh.next) {
        buffer_format(text, "%s%s", text->size ? " " : "", model_job_state_name(job->state));
        for (const struct model_episode *episode = job->episodes; episode;
             episode = episode->next) {
            buffer_format(text, " %s", model_episode_state_name(episode->state));
            if (episode->reward)
                buffer_format(text, "=%g", episode->reward->value);
            for (const struct model_sandbox *box = episode->sandboxes; box; box = box->next)
                buffer_format(text, " %s%s", model_sandbox_state_name(box->state),
                              box->host && !box->confirmed ? " !" : "");
        }
    }
}

static void assert_same(const struct model *left, const struct model *right)
{
    size_t left_size, right_size;
    SCOPED_MEMORY uint8_t *left_bytes = model_save(left, &left_size);
    SCOPED_MEMORY uint8_t *right_bytes = model_save(right, &right_size);
    assert_int_equal(left_size, right_size);
    assert_memory_equal(left_bytes, right_bytes, left_size);
}

/* In the smallest pieces that there are, but for the one with the number `lost`. */
static int reload_without(const struct model *model, uint32_t lost, struct model **ret_copy)
{
    struct model_saving saving = {.model = model, .weight_max = 1};
    SCOPED_LOADING loading = {0};
    struct dsec_error err;
    for (size_t size;;) {
        SCOPED_MEMORY uint8_t *piece = model_save_piece(&saving, &size);
        if (!piece)
            return model_load_finish(&loading, ret_copy, &err);
        if (saving.pieces != lost && model_load_piece(&loading, piece, size, &err) < 0)
            return err.code;
    }
}

static struct model *reload(const struct model *model)
{
    struct model *copy = NULL;
    assert_int_equal(reload_without(model, 0, &copy), 0);
    return copy;
}

/* Each row also runs from a snapshot of its `given`. */
static void test_row(void **state)
{
    const struct row *row = *state;
    struct model *model = model_new(0);
    assert_true(script_run(model, row->given));
    struct model *copy = reload(model);

    assert_int_equal(script_run(model, row->when), row->then != NULL);
    if (row->then) {
        SCOPED_BUFFER summary = {0};
        buffer_append(&summary, "", 0);
        summarise(model, &summary);
        assert_string_equal(summary.size ? (char *)summary.data : "", row->then);
        script_run(copy, row->when);
    } else {
        model_apply(copy, NULL, copy->next_offset);
    }
    assert_same(model, copy);
    model_free(model);
    model_free(copy);
}

static void test_garbage_is_counted(UNUSED void **state)
{
    struct model *model = model_new(0);
    assert_false(model_apply_bytes(model, "\xff\xff\xff", 3, 0));
    assert_false(model_apply_bytes(model, "", 0, 1));
    assert_int_equal(model->skipped, 2);
    assert_int_equal(model->next_offset, 2);
    model_free(model);
}

static void test_a_newer_snapshot_is_refused_by_name(UNUSED void **state)
{
    struct model *model = NULL;
    struct dsec_error err;
    assert_int_equal(model_load("\x08\x02", 2, &model, &err), DSEC_INVALID);
    assert_non_null(strstr(err.text, "version 2"));
}

static void test_a_snapshot_needs_all_its_pieces(UNUSED void **state)
{
    struct model *model = model_new(0);
    assert_true(script_run(model, RUNNING "; attached attempt=1; episode_opened episode=e-2; "
                                          "create episode=e-2 id=s-2; attached attempt=2; "
                                          "episode_opened episode=e-3"));
    struct model *copy = reload(model);
    assert_same(model, copy);
    assert_int_equal(HASH_COUNT(copy->jobs->plans), 1);
    for (uint32_t lost = 1; lost <= 3; lost++)
        assert_int_equal(reload_without(model, lost, &copy), DSEC_INVALID);
    model_free(model);
    model_free(copy);
}

static void test_memory_follows_live_jobs(UNUSED void **state)
{
    struct model *model = model_new(0);
    for (int i = 0; i < 100; i++)
        assert_true(script_run(model, RUNNING "; job_ended; reaped"));
    assert_true(!model->jobs && !model->episodes && !model->sandboxes && !model->hosts);
    model_free(model);
}

static void test_the_oldest_request_id_is_forgotten(UNUSED void **state)
{
    struct model *model = model_new(0);
    assert_true(script_run(model, RUNNING));
    for (int i = 0; i <= MODEL_RECENT_MAX; i++) {
        SCOPED_MEMORY char *line = text_format("pause request=%d done=%d", i, i);
        assert_true(script_run(model, line));
    }
    assert_false(model_request_recent(model, "r0"));
    assert_true(model_request_recent(model, "r1"));
    model_free(model);
}

int main(void)
{
    enum { OTHERS = 5 };
    struct CMUnitTest tests[OTHERS + COUNT_OF(rows)] = {
        cmocka_unit_test(test_garbage_is_counted),
        cmocka_unit_test(test_a_newer_snapshot_is_refused_by_name),
        cmocka_unit_test(test_a_snapshot_needs_all_its_pieces),
        cmocka_unit_test(test_memory_follows_live_jobs),
        cmocka_unit_test(test_the_oldest_request_id_is_forgotten),
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        tests[OTHERS + i] =
            (struct CMUnitTest){rows[i].name, test_row, NULL, NULL, (void *)&rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

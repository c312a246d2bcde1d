/* simulated-trainer HOME SETTING COUNT RATE JOB...: opens COUNT episodes with a sandbox each on the
 * simulated nodes, through libdsec, going round the jobs. RATE is how many it begins a second, or 0
 * for as many as it may have under way. SETTING is one for the client: "client.project=default".
 *
 * Four times a second, and at the end, it prints the seconds since it began, how many have started,
 * and the id of the latest. Then it holds the jobs' leases until standard input ends. */
#include <assert.h>
#include <dsec.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/error.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"

enum {
    FIRST_JOB_ARGUMENT = 5,
    UNDER_WAY_MAX = 8192,
    BATCH_MS = 100, /* A trainer opens its rollouts in batches. */
    REPORT_MS = 250,
    NAME_SIZE = 64,
    GROUP_SIZE = 16, /* Rollouts of one task. */
};

struct trainer {
    struct dsec_client *client;
    struct dsec_queue *queue;
    struct dsec_job **jobs;
    size_t job_count;
    uint64_t count, rate;
    struct dsec_call **calls; /* By the rollout's number, which is also its tag. */
    uint64_t begun, started;
    char latest[NAME_SIZE];
};

static void watch(struct trainer *trainer, uint64_t number, struct dsec_call *call)
{
    trainer->calls[number] = call;
    dsec_queue_watch(trainer->queue, call, number);
}

static void begin_batch(struct trainer *trainer, int64_t elapsed_ms)
{
    assert(trainer->job_count > 0);
    uint64_t batches = (uint64_t)elapsed_ms / BATCH_MS + 1;
    uint64_t due = trainer->rate ? batches * BATCH_MS * trainer->rate / 1000 : trainer->count;
    due = MIN(MIN(due, trainer->count), trainer->started + UNDER_WAY_MAX);
    for (; trainer->begun < due; trainer->begun++) {
        uint64_t index = trainer->begun / trainer->job_count;
        char name[NAME_SIZE];
        text_put(name, sizeof name, "task-%" PRIu64 "/%" PRIu64, index / GROUP_SIZE,
                 index % GROUP_SIZE);
        watch(trainer, trainer->begun,
              dsec_episode_open(trainer->jobs[trainer->begun % trainer->job_count], name));
    }
}

DEFINE_CLEANUP(struct dsec_call *, dsec_call_free)
DEFINE_CLEANUP(struct dsec_episode *, dsec_episode_free)
DEFINE_CLEANUP(struct dsec_sandbox *, dsec_sandbox_free)

static int continue_rollout(struct trainer *trainer, uint64_t number, struct dsec_error *err)
{
    static const char *const labels[] = {"simulated", NULL};
    SCOPED(dsec_call_free) struct dsec_call *call = pointer_move(&trainer->calls[number]);
    if (dsec_call_wait(call, 0, err) < 0)
        return dsec_wrap(err, "rollout %" PRIu64, number);
    SCOPED(dsec_episode_free) struct dsec_episode *episode = dsec_call_take_episode(call);
    if (episode) {
        watch(trainer, number,
              dsec_sandbox_open(episode, "busybox", DSEC_OPTIONS(sandbox, .node_labels = labels)));
        return 0;
    }
    SCOPED(dsec_sandbox_free) struct dsec_sandbox *sandbox = dsec_call_take_sandbox(call);
    text_put(trainer->latest, sizeof trainer->latest, "%s", dsec_sandbox_id(sandbox));
    trainer->started++;
    return 0;
}

static int create_all(struct trainer *trainer, struct dsec_error *err)
{
    int64_t began_ms = clock_now_ms(), reported_ms = 0, elapsed_ms = 0;
    struct pollfd finished = {.fd = dsec_queue_fd(trainer->queue), .events = POLLIN};
    while (trainer->started < trainer->count) {
        begin_batch(trainer, elapsed_ms);
        (void)poll(&finished, 1, (int)(BATCH_MS - elapsed_ms % BATCH_MS));
        for (uint64_t number = 0; dsec_queue_next(trainer->queue, &number);)
            if (continue_rollout(trainer, number, err) < 0)
                return err->code;
        elapsed_ms = clock_now_ms() - began_ms;
        if (trainer->started == trainer->count ||
            (trainer->started > 0 && elapsed_ms - reported_ms >= REPORT_MS)) {
            printf("%.3f %" PRIu64 " %s\n", (double)elapsed_ms / 1000, trainer->started,
                   trainer->latest);
            reported_ms = elapsed_ms;
        }
    }
    return 0;
}

static int run(struct trainer *trainer, char **argv, struct dsec_error *err)
{
    const char *const settings[] = {argv[2], NULL};
    if (dsec_client_new(DSEC_OPTIONS(client, .home = argv[1], .settings = settings),
                        &trainer->client, err) < 0 ||
        dsec_queue_new(&trainer->queue, err) < 0)
        return err->code;
    for (size_t i = 0; i < trainer->job_count; i++) {
        SCOPED(dsec_call_free)
        struct dsec_call *call = dsec_job_open(trainer->client, argv[FIRST_JOB_ARGUMENT + i], NULL);
        if (dsec_call_wait(call, DSEC_NEVER, err) < 0)
            return err->code;
        trainer->jobs[i] = dsec_call_take_job(call);
    }
    if (create_all(trainer, err) < 0)
        return err->code;
    while (getchar() != EOF)
        continue;
    return 0;
}

int main(int argc, char **argv)
{
    struct trainer trainer = {0};
    if (argc <= FIRST_JOB_ARGUMENT || !text_parse_number(argv[3], &trainer.count) ||
        !text_parse_number(argv[4], &trainer.rate)) {
        log_error("usage: %s HOME SETTING COUNT RATE JOB...", argv[0]);
        return EXIT_FAILURE;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    trainer.job_count = (size_t)(argc - FIRST_JOB_ARGUMENT);
    trainer.jobs = (struct dsec_job **)memory_new(trainer.job_count, sizeof(void *));
    trainer.calls = (struct dsec_call **)memory_new(trainer.count, sizeof(void *));
    struct dsec_error err;
    int status = run(&trainer, argv, &err);
    if (status < 0)
        log_error("%s", err.text);

    for (uint64_t i = 0; i < trainer.begun; i++)
        dsec_call_free(trainer.calls[i]);
    for (size_t i = 0; i < trainer.job_count; i++)
        dsec_job_free(trainer.jobs[i]);
    free((void *)trainer.calls);
    free((void *)trainer.jobs);
    dsec_queue_free(trainer.queue);
    dsec_client_free(trainer.client);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* libdsec: sandboxes for reinforcement learning, from C.
 *
 * Calls. Every operation returns a `struct dsec_call` at once and never blocks. Wait for it with
 * dsec_call_wait(), or have a `struct dsec_queue` announce it to your event loop. All failures, bad
 * arguments too, are reported by dsec_call_wait(). "Yields" below names what a call that succeeded
 * holds: members of its `struct dsec_result`, or a handle for dsec_call_take_*(). Operations ride
 * through restarts of any service, and a retry never does anything twice.
 *
 * Ownership. Arguments are copied before an operation returns. Calls and handles may be freed in
 * any order, the client too, and every *_free() accepts NULL. Freeing a job, episode, sandbox or
 * process handle changes nothing on the platform.
 *
 * Threads. Everything may be called from any thread, but nothing may use an object while another
 * thread frees it. In the child of a fork(), calls on the parent's objects fail with DSEC_INVALID
 * and freeing them does nothing: make a new client.
 *
 * Options. Build them with DSEC_OPTIONS(). NULL means all defaults, and so does zero in a member.
 * Members are only ever appended. Lists of strings end with NULL. */
#ifndef DSEC_H
#define DSEC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DSEC_API __attribute__((visibility("default")))

/* DSEC_OPTIONS(run, .script = "make") is a pointer to a `struct dsec_run_options`. */
#define DSEC_OPTIONS(kind, ...)                                                                    \
    (&(struct dsec_##kind##_options){.size = sizeof(struct dsec_##kind##_options), __VA_ARGS__})

/* For any time in milliseconds: no limit. */
#define DSEC_NEVER INT64_MAX

/* The services define these two types alike, in common/base/error.h. */
#ifndef DSEC_ERROR_TYPES
#define DSEC_ERROR_TYPES
enum dsec_code {
    DSEC_OK = 0,
    DSEC_INVALID = -1,
    DSEC_CONFLICT = -2,
    DSEC_UNAVAILABLE = -3, /* It did not happen, and may work later. */
    DSEC_UNKNOWN = -4,     /* It may have happened. */
    DSEC_OS = -5,          /* A system call of ours failed; see os_errno. */
    DSEC_NOT_FOUND = -6,
    DSEC_DENIED = -7,
    DSEC_QUOTA = -8,
    DSEC_PREEMPTED = -9,
    DSEC_SANDBOX_ENDED = -10,
    DSEC_SANDBOX_LOST = -11,
    DSEC_PLATFORM = -12, /* Our fault, and never a result. */
    DSEC_FILE = -13,     /* A file operation that the caller asked for failed; see os_errno. */
    DSEC_CANCELLED = -14,
    DSEC_TIMEOUT = -15,
};

/* The layout is frozen. Treat a code that you don't know as DSEC_PLATFORM. */
struct dsec_error {
    enum dsec_code code;
    int os_errno;
    char text[512];
};
#endif

struct dsec_call;
struct dsec_client;
struct dsec_episode;
struct dsec_job;
struct dsec_process;
struct dsec_queue;
struct dsec_sandbox;
struct dsec_stream;

/* The library's version, such as "0.1.0". */
DSEC_API const char *dsec_version(void);

/* ---- Results ---- */

/* `data` is never NULL, and a NUL that `size` does not count follows it. */
struct dsec_bytes {
    const char *data;
    size_t size;
};

/* A file in a listing or a verdict. The layout is frozen. */
struct dsec_entry {
    const char *name;
    const char *link_target; /* "" unless it is a symbolic link. */
    struct dsec_bytes data;  /* Only in fetched files. */
    uint64_t size;
    int64_t modified_ns;
    uint32_t mode; /* As st_mode. */
    uint32_t uid;
    uint32_t gid;
    uint32_t link_mode; /* The type of what a symbolic link leads to, or 0. */
};

enum dsec_channel { DSEC_END = 0, DSEC_STDOUT = 1, DSEC_STDERR = 2 };

/* What a call yields. The call owns it. Members are only appended; those that an operation does
 * not name are zero or empty, and no string is NULL. */
struct dsec_result {
    /* "A command's result" is the members from here to `truncated`. */
    const char *outcome; /* "exited", "signaled", "timeout" or "oom". More may come. */
    struct dsec_bytes out;
    struct dsec_bytes err;
    uint64_t out_total; /* The bytes written, which `out` falls short of if `truncated`. */
    uint64_t err_total;
    uint64_t duration_us;
    uint64_t cpu_us;
    uint64_t peak_memory_bytes;
    int32_t exit_code; /* 128 plus the signal if one ended it. */
    int32_t signal;
    uint32_t truncated;

    uint32_t replayed; /* The step had been done before, and this is its recorded result. */
    struct dsec_bytes data;
    struct dsec_bytes json; /* UTF-8. docs/c-sdk.md lists the keys; more may come. */
    const struct dsec_entry *entries;
    size_t entry_count;
    uint64_t offset;
    uint32_t channel; /* enum dsec_channel */
    uint32_t found;

    /* Set when the call failed with DSEC_SANDBOX_ENDED or DSEC_SANDBOX_LOST. */
    const char *reason;
    uint32_t agent_caused;

    uint32_t shell_ended;     /* The command ended its shell; the next one starts a fresh shell. */
    uint32_t shell_restarted; /* The shell had died while idle, so this command got a fresh one. */

    /* Of dsec_job_call() and dsec_job_call_many(). These results are owned by this one. */
    const struct dsec_result *compile; /* NULL if the language has no compile phase. */
    const struct dsec_result *const *results;
    size_t result_count;
    uint64_t queued_us; /* Spent waiting for a core. No limit of the program counts it. */
};

/* ---- Calls ---- */

/* Blocks for at most `timeout_ms` (0 polls). Returns 0 if the call succeeded, DSEC_PENDING if it
 * still runs, or else its error. May be repeated. Signals don't interrupt it, so an interpreter
 * should wait in slices. */
DSEC_API int dsec_call_wait(struct dsec_call *call, int64_t timeout_ms, struct dsec_error *err);
#define DSEC_PENDING 1

/* NULL while the call runs. Valid until the call is freed. */
DSEC_API const struct dsec_result *dsec_call_result(struct dsec_call *call);

/* Bytes moved so far by a transfer or an import. The total is 0 while it is unknown. */
DSEC_API void dsec_call_progress(struct dsec_call *call, uint64_t *ret_done, uint64_t *ret_total);

/* Makes a running call fail soon with DSEC_CANCELLED. What it asked for may still happen. A command
 * runs on, and can be joined by its step key. */
DSEC_API void dsec_call_cancel(struct dsec_call *call);

/* Cancels the call if it still runs, and takes it off its queue. Does not block. */
DSEC_API void dsec_call_free(struct dsec_call *call);

/* Each moves the next handle that the call yields to the caller, or returns NULL. */
DSEC_API struct dsec_job *dsec_call_take_job(struct dsec_call *call);
DSEC_API struct dsec_episode *dsec_call_take_episode(struct dsec_call *call);
DSEC_API struct dsec_sandbox *dsec_call_take_sandbox(struct dsec_call *call);
DSEC_API struct dsec_process *dsec_call_take_process(struct dsec_call *call);
DSEC_API struct dsec_stream *dsec_call_take_stream(struct dsec_call *call);

/* ---- Event loops: one descriptor announces any number of calls, of any clients ---- */

DSEC_API int dsec_queue_new(struct dsec_queue **ret, struct dsec_error *err);
DSEC_API void dsec_queue_free(struct dsec_queue *queue);
/* Readable while dsec_queue_next() has something. The queue owns it: only poll it. */
DSEC_API int dsec_queue_fd(const struct dsec_queue *queue);
/* Announces `tag` once when the call has finished, at once if it has already. Once per call. */
DSEC_API void dsec_queue_watch(struct dsec_queue *queue, struct dsec_call *call, uint64_t tag);
/* Returns 1 and the tag of a finished call, or 0. Does not block. */
DSEC_API int dsec_queue_next(struct dsec_queue *queue, uint64_t *ret_tag);

/* ---- Clients ---- */

struct dsec_client_options {
    size_t size;
    /* The settings file. Else `home`/client.conf, $DSEC_CONFIG, or client.conf in $DSEC_HOME. */
    const char *config;
    const char *home;
    const char *const *settings; /* "section.name=value", which win over the file. */
    int64_t retry_ms;            /* How long a call waits for a service that is away: 120 s. */
    /* The settings gateway.url and auth.token. With a gateway the client uses nothing else, works
     * in the token's project, and reads no file but `config`, that in `home`, or $DSEC_CONFIG. */
    const char *gateway;
    const char *token;
};

/* Reads the settings and starts the client's thread. Waits for no connection. */
DSEC_API int dsec_client_new(const struct dsec_client_options *options, struct dsec_client **ret,
                             struct dsec_error *err);
/* Fails the running calls with DSEC_CANCELLED, stops renewing leases and ends the client's
 * throw-away sandboxes, but never a named job. Later calls fail with DSEC_INVALID. It finishes once
 * the client's connections are gone, and goes on if it is cancelled. */
DSEC_API struct dsec_call *dsec_client_close(struct dsec_client *client);
/* Closes the client if it is open, which may block for a few seconds, and joins its thread. */
DSEC_API void dsec_client_free(struct dsec_client *client);

struct dsec_list_options {
    size_t size;
    const char *job;     /* A name. */
    const char *episode; /* A name; needs `job`. */
    const char *sandbox; /* An id. */
    int64_t live_only;   /* Leave out what has ended. */
    /* Only these, and those that order the rows: a long listing comes several times sooner. */
    const char *const *columns;
};

/* `view` is "jobs", "episodes", "sandboxes", "steps", "nodes", "images", "projects", "grants",
 * "verdicts" or "violations". Yields `json`: an array with an object for each row. */
DSEC_API struct dsec_call *dsec_list(struct dsec_client *client, const char *view,
                                     const struct dsec_list_options *options);

struct dsec_events_options {
    size_t size;
    const char *job; /* A name. NULL for every job. */
    int64_t follow;  /* Wait for new events, instead of ending with the last one so far. */
};

/* Yields a stream. Each read gives one or more whole lines, each a JSON object. */
DSEC_API struct dsec_call *dsec_events(struct dsec_client *client,
                                       const struct dsec_events_options *options);

struct dsec_export_options {
    size_t size;
    const char *job_id;  /* Which job of the name. NULL for the latest. */
    const char *episode; /* Only the episodes of this name. */
};

/* Yields a stream of JSON Lines: an episode a line, with its reward, violations, steps and
 * verdicts, as docs/analytics.md describes. A read may end within a line. */
DSEC_API struct dsec_call *dsec_export(struct dsec_client *client, const char *job,
                                       const struct dsec_export_options *options);

struct dsec_overview_options {
    size_t size;
    const char *project; /* With those below it. NULL for all that the token covers. */
    const char *job;     /* A name. NULL for every job. */
    int64_t window_ms;   /* How far back. By default 15 minutes, or a job's whole life. */
};

/* Yields `json`: the object that `dsec top --json` prints. */
DSEC_API struct dsec_call *dsec_views_overview(struct dsec_client *client,
                                               const struct dsec_overview_options *options);

/* Rebuilds the Postgres views from the log, and finishes when they are swapped in. */
DSEC_API struct dsec_call *dsec_views_rebuild(struct dsec_client *client);

/* An operator's. A cordoned node takes no new sandbox or function call, across its restarts. These
 * yield JSON with the numbers of "sandboxes" and "calls" that the node still has. */
DSEC_API struct dsec_call *dsec_node_cordon(struct dsec_client *client, const char *node);
DSEC_API struct dsec_call *dsec_node_uncordon(struct dsec_client *client, const char *node);
/* Also begins to end its sandboxes, which are then DSEC_SANDBOX_LOST, and moves its calls. */
DSEC_API struct dsec_call *dsec_node_evict(struct dsec_client *client, const char *node);

/* ---- Streams. One read and one write may run at a time ---- */

/* Yields the next `data`, with `channel` DSEC_STDOUT; at the end `channel` is DSEC_END. */
DSEC_API struct dsec_call *dsec_stream_read(struct dsec_stream *stream);
/* Finishes when there is room for more. A size of 0 closes the sending half. */
DSEC_API struct dsec_call *dsec_stream_write(struct dsec_stream *stream, const void *data,
                                             size_t size);
/* Closes the stream once no call uses it. */
DSEC_API void dsec_stream_free(struct dsec_stream *stream);

/* ---- Jobs. Every call that yields or changes one job, episode or sandbox also yields the `json`
 * of its *_describe() ---- */

struct dsec_job_options {
    size_t size;
    int64_t lease_ms; /* 60 s. DSEC_NEVER: no lease, so only TTLs clean up. */
    int64_t grace_ms; /* 24 h. */
    int64_t attempt;
    const char *const *kill_on; /* Kinds of violation for which a sandbox is killed. */
};

/* Creates the job, or attaches to it and resumes it. The client renews the lease until it closes,
 * or the job is preempted or ends. Yields a job. */
DSEC_API struct dsec_call *dsec_job_open(struct dsec_client *client, const char *name,
                                         const struct dsec_job_options *options);
/* Never creates, resumes or holds a lease. Yields a job. */
DSEC_API struct dsec_call *dsec_job_get(struct dsec_client *client, const char *name);
/* Yields `json`: id, name, state and attempt. */
DSEC_API struct dsec_call *dsec_job_describe(struct dsec_job *job);
/* Finishes when the job's sandboxes are paused. Older handles then fail with DSEC_PREEMPTED. */
DSEC_API struct dsec_call *dsec_job_preempt(struct dsec_job *job);
/* Resumes a preempted job with the options that it has, and holds no lease. */
DSEC_API struct dsec_call *dsec_job_resume(struct dsec_job *job);
/* Finishes when every sandbox of the job is dead or lost. */
DSEC_API struct dsec_call *dsec_job_end(struct dsec_job *job);
/* Releases the outputs and saves of a job that has ended. */
DSEC_API struct dsec_call *dsec_job_remove(struct dsec_job *job);
/* Names and ids live as long as their handle. */
DSEC_API const char *dsec_job_name(const struct dsec_job *job);
DSEC_API const char *dsec_job_id(const struct dsec_job *job);
DSEC_API void dsec_job_free(struct dsec_job *job);

/* ---- Episodes ---- */

/* For changing calls that have no other option. */
struct dsec_step_options {
    size_t size;
    /* With a key, a repeated call gives the recorded result. Write an integer in decimal. */
    const char *step;
};

struct dsec_end_options {
    size_t size;
    const double *reward; /* NULL for none. */
    const char *info;     /* JSON text. */
};

/* Creates the episode or attaches to it, read-only if it has ended. Yields an episode. */
DSEC_API struct dsec_call *dsec_episode_open(struct dsec_job *job, const char *name);
DSEC_API struct dsec_call *dsec_episode_get(struct dsec_job *job, const char *name);
/* Yields `json`: id, name, state ("open", "ending", "ended"), reward (or null) and reason. */
DSEC_API struct dsec_call *dsec_episode_describe(struct dsec_episode *episode);
/* Keeps up to 16 MiB of the trainer's own state, in place of what was saved before. */
DSEC_API struct dsec_call *dsec_episode_save(struct dsec_episode *episode, const void *data,
                                             size_t size, const struct dsec_step_options *options);
/* Yields `found` and `data`. */
DSEC_API struct dsec_call *dsec_episode_load(struct dsec_episode *episode);
/* Finishes when every sandbox of the episode is dead or lost. */
DSEC_API struct dsec_call *dsec_episode_end(struct dsec_episode *episode,
                                            const struct dsec_end_options *options);
DSEC_API const char *dsec_episode_name(const struct dsec_episode *episode);
DSEC_API void dsec_episode_free(struct dsec_episode *episode);

/* ---- Sandboxes ---- */

struct dsec_sandbox_options {
    size_t size;
    const char *name; /* "main" */
    const char *backend;
    const char *runtime;
    const char *const *layers;
    double cpus;
    int64_t memory_mb;
    int64_t disk_mb;
    int64_t pids;
    const char *const *env;     /* "NAME=value" */
    const char *const *secrets; /* Likewise, but the values go only to the node. */
    const char *user;
    int64_t start; /* Run the image's ENTRYPOINT and CMD. */
    const char *const *network;
    const char *link;
    const char *const *protect;
    const char *qos;
    int64_t idle_timeout_ms;
    int64_t pause_after_ms;
    int64_t ttl_ms;
    int64_t create_timeout_ms;
    const char *const *devices; /* These two are as for dsec_job_call(). */
    int64_t exclusive_devices;
    int64_t ends_episode;    /* Its end, for whatever reason, ends its episode without a reward. */
    const char *metadata;    /* Up to 16 KiB of UTF-8, for the view "sandboxes". */
    int64_t pause_at_ttl;    /* The TTL pauses it and begins again, instead of ending it. */
    int64_t stay_paused;     /* While it is paused, calls are DSEC_CONFLICT and do not wake it. */
    int64_t unpinned;        /* Image names mean what they do now, not what the job has pinned. */
    int64_t start_at_home;   /* If the image names no working directory, it is the user's home. */
    int64_t sample_every_ms; /* For dsec_sandbox_usage(). At least a second. */
    const char *const *node_labels; /* Its node must have all of these. */
};

/* Creates the sandbox or attaches to it, and finishes when it has started. Yields a sandbox. */
DSEC_API struct dsec_call *dsec_sandbox_open(struct dsec_episode *episode, const char *image,
                                             const struct dsec_sandbox_options *options);
/* Yields a throw-away sandbox, which ends with the client or its lease. */
DSEC_API struct dsec_call *dsec_sandbox_temporary(struct dsec_client *client, const char *image,
                                                  const struct dsec_sandbox_options *options);
/* Never creates, resumes or holds a lease. Yields a sandbox. */
DSEC_API struct dsec_call *dsec_sandbox_get(struct dsec_client *client, const char *id);
/* The same, by its name in the episode. */
DSEC_API struct dsec_call *dsec_sandbox_find(struct dsec_episode *episode, const char *name);
/* Yields `json`: id, name, job, episode, state, node, reason and agent_caused. */
DSEC_API struct dsec_call *dsec_sandbox_describe(struct dsec_sandbox *sandbox);
/* Each of these finishes when the node has done it. */
DSEC_API struct dsec_call *dsec_sandbox_pause(struct dsec_sandbox *sandbox,
                                              const struct dsec_step_options *options);
DSEC_API struct dsec_call *dsec_sandbox_resume(struct dsec_sandbox *sandbox,
                                               const struct dsec_step_options *options);
DSEC_API struct dsec_call *dsec_sandbox_stop(struct dsec_sandbox *sandbox,
                                             const struct dsec_step_options *options);
DSEC_API struct dsec_call *dsec_sandbox_set_network(struct dsec_sandbox *sandbox,
                                                    const char *const *rules,
                                                    const struct dsec_step_options *options);
/* Its TTL begins again, with this length. Resumes a sandbox that paused itself. */
DSEC_API struct dsec_call *dsec_sandbox_set_ttl(struct dsec_sandbox *sandbox, int64_t ttl_ms,
                                                const struct dsec_step_options *options);
/* Yields `json`: its limits, and samples of what it uses from the Unix time `since_ms` on, with one
 * of now as the last. Does not wake a paused sandbox. */
DSEC_API struct dsec_call *dsec_sandbox_usage(struct dsec_sandbox *sandbox, int64_t since_ms);
/* Yields `json`: the trajectory so far, an array in order. */
DSEC_API struct dsec_call *dsec_sandbox_steps(struct dsec_sandbox *sandbox);
/* Yields a stream to a TCP port on the sandbox's loopback. */
DSEC_API struct dsec_call *dsec_sandbox_connect(struct dsec_sandbox *sandbox, int port);

struct dsec_pack_options {
    size_t size;
    const char *step;
    const char *const *exclude;
    const char *const *scrub_git; /* Repositories to cut back to their current commit. */
    int64_t standalone;           /* Include the layers below, so that the image works as a base. */
};

/* Registers the sandbox's changes as an image. Yields `json`: name, version and digest. */
DSEC_API struct dsec_call *dsec_sandbox_pack_diff(struct dsec_sandbox *sandbox, const char *name,
                                                  const struct dsec_pack_options *options);

struct dsec_fork_options {
    size_t size;
    const char *step;
    const char *name; /* Of the children. The parent's by default. */
    int64_t memory;   /* Copy processes too, or fail. */
    int64_t ttl_ms;   /* Of the children. The parent's by default. */
};

/* Makes one child in each episode, once. Yields `count` sandboxes, in order. */
DSEC_API struct dsec_call *dsec_sandbox_fork(struct dsec_sandbox *sandbox,
                                             struct dsec_episode *const *into, size_t count,
                                             const struct dsec_fork_options *options);

struct dsec_replay_options {
    size_t size;
    struct dsec_episode *into;  /* NULL for a throw-away sandbox. */
    const char *name;           /* Of the new sandbox: "replay". */
    int64_t keep_going;         /* Run the steps after the first difference too. */
    const char *const *secrets; /* Those of the original, which are not recorded. */
};

/* Runs the trajectory of a sandbox, live, ended or lost, in a fresh one. Yields the new sandbox and
 * `json`: steps (how many ran) and difference (null, or sequence, field, recorded and replayed). */
DSEC_API struct dsec_call *dsec_sandbox_replay(struct dsec_sandbox *sandbox,
                                               const struct dsec_replay_options *options);

DSEC_API const char *dsec_sandbox_id(const struct dsec_sandbox *sandbox);
DSEC_API const char *dsec_sandbox_name(const struct dsec_sandbox *sandbox);
DSEC_API void dsec_sandbox_free(struct dsec_sandbox *sandbox);

/* ---- Commands ---- */

struct dsec_run_options {
    size_t size;
    const char *const *argv; /* Either an argument list, */
    const char *script;      /* or text for `bash -c`. */
    const char *cwd;
    const char *const *env;
    const char *user;
    const void *input;
    size_t input_size;
    int64_t timeout_ms; /* 600 s for dsec_run(), none for dsec_spawn(). */
    int64_t max_output; /* Bytes a stream: 1 MiB. */
    const char *step;
    /* dsec_run() only: run `script` in the lasting shell of this name, starting it if need be. */
    const char *shell;
    /* dsec_spawn() only: with both set, the process gets a terminal of this size. */
    int64_t rows;
    int64_t columns;
    /* dsec_spawn() only: the process waits for its reader, as on a pipe, and no output is dropped.
     */
    int64_t paced;
    const char *const *secrets; /* As `env`, but the values are not recorded. Not for a shell. */
    int64_t patience_ms; /* A paced process waits no longer than this while it has no reader. */
    int64_t no_input;    /* dsec_spawn() only: stdin is closed at once. */
};

/* Yields a command's result and `replayed`. Whatever the command did is an outcome, not an error.
 */
DSEC_API struct dsec_call *dsec_run(struct dsec_sandbox *sandbox,
                                    const struct dsec_run_options *options);

/* Optional: starts the shell `options->shell` with a `cwd`, `env` and `user`, unless it exists. */
DSEC_API struct dsec_call *dsec_shell_open(struct dsec_sandbox *sandbox,
                                           const struct dsec_run_options *options);
/* Kills the shell and its jobs. */
DSEC_API struct dsec_call *dsec_shell_close(struct dsec_sandbox *sandbox, const char *name,
                                            const struct dsec_step_options *options);

/* Starts a background process, whose stdin stays open unless `input` is given. Yields a process,
 * and `json` as a row of dsec_process_list(). */
DSEC_API struct dsec_call *dsec_spawn(struct dsec_sandbox *sandbox,
                                      const struct dsec_run_options *options);
/* As an offset: just after all that has been sent to any reader. */
#define DSEC_UNREAD UINT64_MAX
/* Yields as dsec_spawn() does. Reads begin at these offsets of the process's two channels. `id` may
 * also be its pid in decimal. */
DSEC_API struct dsec_call *dsec_process_attach(struct dsec_sandbox *sandbox, const char *id,
                                               uint64_t out_offset, uint64_t err_offset);
/* Yields `json`: an array with id, pid, running and more for each background process. */
DSEC_API struct dsec_call *dsec_process_list(struct dsec_sandbox *sandbox);
/* Yields the next `data`, its `channel`, and its `offset` there, which jumps if the reader was so
 * slow that output was dropped. At the end `channel` is DSEC_END, with `outcome`, `exit_code` and
 * `signal`. One read may run at a time. */
DSEC_API struct dsec_call *dsec_process_read(struct dsec_process *process);
/* Waits for nothing. Yields as `data` the stdout that has been sent to no reader, and `json` as
 * dsec_spawn() does. If the link to the node breaks just then, that output is skipped. */
DSEC_API struct dsec_call *dsec_process_take(struct dsec_process *process);
/* A size of 0 closes stdin. Wait for one write before the next, to keep their order. */
DSEC_API struct dsec_call *dsec_process_write(struct dsec_process *process, const void *data,
                                              size_t size, const struct dsec_step_options *options);
DSEC_API struct dsec_call *dsec_process_signal(struct dsec_process *process, int signal,
                                               const struct dsec_step_options *options);
DSEC_API struct dsec_call *dsec_process_resize(struct dsec_process *process, int rows, int columns);
/* Yields a command's result, with the output that is still kept. */
DSEC_API struct dsec_call *dsec_process_wait(struct dsec_process *process);
DSEC_API const char *dsec_process_id(const struct dsec_process *process);
DSEC_API void dsec_process_free(struct dsec_process *process);

/* ---- Files. What the file system refuses is DSEC_FILE, with the real `os_errno` ---- */

struct dsec_file_options {
    size_t size;
    const char *user;
    const char *step;
    int64_t mode;        /* Of a written file or a new directory. */
    int64_t recursive;   /* mkdir: make parents, and accept a directory. remove: the whole tree. */
    int64_t no_follow;   /* stat: describe a symbolic link itself. */
    int64_t inner_links; /* download: leave out links that could lead out of the target. */
    int64_t max_size;    /* read: 2 GiB. download: 16 GiB, at least 4 KiB an entry. Or EFBIG. */
    int64_t patience_ms; /* watch: it ends when it has had no reader for this long. */
    int64_t privileged;  /* With root's rights. What it makes still belongs to `user`. */
};

/* Yields `data`. Use dsec_download() for a file that should not be held in memory. */
DSEC_API struct dsec_call *dsec_file_read(struct dsec_sandbox *sandbox, const char *path,
                                          const struct dsec_file_options *options);
/* Replaces the file atomically, and makes missing parents. */
DSEC_API struct dsec_call *dsec_file_write(struct dsec_sandbox *sandbox, const char *path,
                                           const void *data, size_t size,
                                           const struct dsec_file_options *options);
/* Both yield a stream of a file's content, which fails with DSEC_UNAVAILABLE if the link to the
 * node breaks midway. What the file system refuses comes from its reads and writes. The second
 * replaces the file atomically once its sending half is closed: read it then, to wait for that. */
DSEC_API struct dsec_call *dsec_file_open(struct dsec_sandbox *sandbox, const char *path,
                                          const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_file_create(struct dsec_sandbox *sandbox, const char *path,
                                            const struct dsec_file_options *options);
/* Yields as dsec_spawn() does: a process that watches a directory, and with `recursive` all below
 * it, until it is killed. For each change its stdout has "create", "write", "remove", "rename" or
 * "chmod", a space, the path below the directory, and a NUL. */
DSEC_API struct dsec_call *dsec_file_watch(struct dsec_sandbox *sandbox, const char *path,
                                           const struct dsec_file_options *options);
/* Both yield `entries`, and `json`: path (made absolute), and users and groups (names by id). */
DSEC_API struct dsec_call *dsec_file_stat(struct dsec_sandbox *sandbox, const char *path,
                                          const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_file_list(struct dsec_sandbox *sandbox, const char *path,
                                          const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_file_mkdir(struct dsec_sandbox *sandbox, const char *path,
                                           const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_file_move(struct dsec_sandbox *sandbox, const char *from,
                                          const char *to, const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_file_remove(struct dsec_sandbox *sandbox, const char *path,
                                            const struct dsec_file_options *options);
/* Both stream a file or a tree, with modes and symbolic links, so that `to` becomes a copy of
 * `from`. A download writes nothing outside `to`, whatever the sandbox sends. */
DSEC_API struct dsec_call *dsec_upload(struct dsec_sandbox *sandbox, const char *from,
                                       const char *to, const struct dsec_file_options *options);
DSEC_API struct dsec_call *dsec_download(struct dsec_sandbox *sandbox, const char *from,
                                         const char *to, const struct dsec_file_options *options);

/* ---- The screen, keyboard, mouse and serial console of a full VM. They need no init in the guest.
 * Each input is a step of at most 4,096 bytes, and yields `replayed` ---- */

/* Yields `data`: a PNG. */
DSEC_API struct dsec_call *dsec_screenshot(struct dsec_sandbox *sandbox);
/* Types ASCII as on a US keyboard. */
DSEC_API struct dsec_call *dsec_keyboard_type(struct dsec_sandbox *sandbox, const char *text,
                                              const struct dsec_step_options *options);
/* Presses chords in turn: "ctrl+a delete". */
DSEC_API struct dsec_call *dsec_keyboard_press(struct dsec_sandbox *sandbox, const char *keys,
                                               const struct dsec_step_options *options);

/* The mouse moves to a pixel of the screenshot, and then clicks, drags and scrolls. */
struct dsec_mouse_options {
    size_t size;
    const char *step;
    int64_t x;
    int64_t y;
    const char *button; /* "left", "middle" or "right". */
    int64_t clicks;
    int64_t drags; /* Holds the button on the way to the next two. */
    int64_t to_x;
    int64_t to_y;
    int64_t scroll; /* Notches, down if positive. */
};

DSEC_API struct dsec_call *dsec_mouse(struct dsec_sandbox *sandbox,
                                      const struct dsec_mouse_options *options);
/* Yields the console's `data` from `offset` on, which is empty if none came within `wait_ms`, and
 * its true `offset`: only the last MiB is kept. */
DSEC_API struct dsec_call *dsec_console_read(struct dsec_sandbox *sandbox, uint64_t offset,
                                             int64_t wait_ms);
DSEC_API struct dsec_call *dsec_console_write(struct dsec_sandbox *sandbox, const void *data,
                                              size_t size, const struct dsec_step_options *options);

/* ---- Grading ---- */

struct dsec_grade_options {
    size_t size;
    const char *name; /* "grader". Grading again under one name returns the first verdict. */
    const char *const *keep;
    const char *const *exclude;
    const char *const *layers;
    const char *const *fetch_files;
    int64_t live;
};

/* Runs `command` in a fresh grader. Yields a command's result, `replayed`, `entries` (the fetched
 * files that exist) and `json`: name, violations and inputs. The command's `step` is added to the
 * grader's name. */
DSEC_API struct dsec_call *dsec_grade(struct dsec_sandbox *sandbox,
                                      const struct dsec_run_options *command,
                                      const struct dsec_grade_options *options);
/* Grades the recorded inputs of a verdict again, in a throw-away grader. Yields as
 * dsec_grade(), and `json` also holds `same`: whether outcome, exit code and files equal the
 * verdict's. */
DSEC_API struct dsec_call *dsec_regrade(struct dsec_episode *episode, const char *name);

/* ---- Workers: sandboxes that run an agent's loop, with a credential for their own episode ---- */

struct dsec_worker_options {
    size_t size;
    const char *const *argv; /* Either an argument list, */
    const char *script;      /* or text for `bash -c`. */
    const char *cwd;
    int64_t timeout_ms;                 /* None: the sandbox's TTL bounds it. */
    int64_t max_output;                 /* The latest bytes that are kept of each stream: 1 MiB. */
    const char *const *sandbox_network; /* The most that it may allow a sandbox: nothing. */
    int64_t without_sdk;                /* The image has libdsec: do not stack DSEC_SDK_IMAGE. */
};

#define DSEC_SDK_IMAGE "dsec-sdk"

/* Creates the sandbox, "worker" unless `sandbox` names it, or attaches to it. Its node runs the
 * command once, and ends the sandbox when that has ended. Until then the worker holds the job's
 * lease. Yields a sandbox. */
DSEC_API struct dsec_call *dsec_worker_open(struct dsec_episode *episode, const char *image,
                                            const struct dsec_worker_options *options,
                                            const struct dsec_sandbox_options *sandbox);
/* Yields the command's result, however long ago it ended. */
DSEC_API struct dsec_call *dsec_worker_wait(struct dsec_sandbox *worker);
/* Yields a process for dsec_process_read(), from the oldest output that is kept. */
DSEC_API struct dsec_call *dsec_worker_output(struct dsec_sandbox *worker);
/* Inside a worker: yields its episode. DSEC_INVALID anywhere else. */
DSEC_API struct dsec_call *dsec_episode_own(struct dsec_client *client);

/* ---- Function calls: short stateless runs in a node's pooled sandboxes ---- */

struct dsec_function_options {
    size_t size;
    const char *language; /* A row of the node's table of languages: "python". */
    const char *image;    /* By default the language's image, else the node's `calls.image`. */
    const void *input;    /* Standard input. dsec_job_call() only. */
    size_t input_size;
    /* Written to the work directory first. Only `name`, a relative path, `data` and `mode` count.
     */
    const struct dsec_entry *files;
    size_t file_count;
    const char *const *fetch_files; /* Relative paths, read after each run. */
    int64_t timeout_ms;             /* Of each run: 10 s. */
    int64_t cpu_timeout_ms;         /* Of each run: none. Passing it is the outcome "timeout". */
    int64_t compile_timeout_ms;     /* 30 s. */
    int64_t max_output;             /* Bytes a stream: 1 MiB. */
    int64_t memory_mb;              /* Of each run, files included: 1,024. */
    int64_t compile_memory_mb;      /* 2,048. */
    /* Fail with DSEC_UNAVAILABLE if it has not begun by then. By default it waits its turn. */
    int64_t queue_timeout_ms;
    /* CDI devices: a kind ("nvidia.com/gpu") for any one of it, or a name ("nvidia.com/gpu=0"). */
    const char *const *devices;
    int64_t exclusive_devices; /* Nobody else holds them meanwhile. */
};

/* Compiles `code` if its language needs that, and runs it once in a clean sandbox. Yields `compile`
 * and `results`: one, or none if compiling failed. Each has a command's result, and `entries` (the
 * fetched files that exist); `compile->replayed` says that it came from the cache. The result
 * itself repeats that of the run, or else that of compiling, and adds `queued_us`.
 *
 * Whatever the program did is an outcome. DSEC_INVALID has a text that begins with the name of the
 * option at fault, as in "language: ...". A full queue is DSEC_UNAVAILABLE. Cancelling gives up the
 * place in the queue, or kills the run. A call whose node went away is run again. The job pins
 * the image. DSEC_SANDBOX_ENDED if it has ended, and DSEC_PREEMPTED for a handle from before a
 * preemption. */
DSEC_API struct dsec_call *dsec_job_call(struct dsec_job *job, const void *code, size_t code_size,
                                         const struct dsec_function_options *options);
/* Compiles once, and runs once for each input, each clean. Yields `compile` and `results`, in the
 * order of the inputs, or none if compiling failed. */
DSEC_API struct dsec_call *dsec_job_call_many(struct dsec_job *job, const void *code,
                                              size_t code_size, const struct dsec_bytes *inputs,
                                              size_t input_count,
                                              const struct dsec_function_options *options);

/* ---- Images. dsec_list() lists them ---- */

struct dsec_import_options {
    size_t size;
    int64_t hidden;
    const char *const *scrub_git;
    /* For a bootable disk. */
    const char *format;   /* "qcow2" or "raw". By default, what its first bytes say. */
    const char *init;     /* "none", "add" (as a systemd service) or "present". */
    const char *firmware; /* "bios" or "uefi". By default "uefi" for GPT without boot code. */
    const char *hardware; /* "virtio", or "generic" for a guest without those drivers. */
};

/* `source` is a directory, an archive, a disk, or a reference as skopeo spells it. Yields `json`:
 * name, version, digest and config. */
DSEC_API struct dsec_call *dsec_image_import(struct dsec_client *client, const char *source,
                                             const char *name,
                                             const struct dsec_import_options *options);
/* Finds an image as FROM does: in the catalog, or else it is imported, once. `registry` is as in
 * the options of a build. Yields what an import does. */
DSEC_API struct dsec_call *dsec_image_pull(struct dsec_client *client, const char *name,
                                           const char *registry);

struct dsec_build_options {
    size_t size;
    const char *file;             /* "Dockerfile" in the context. */
    const char *target;           /* The stage to build: the last. */
    const char *const *arguments; /* "NAME=value", for ARG. */
    const char *registry;         /* For a FROM that names none: "docker.io". "" pulls nothing. */
    int64_t hidden;
    int64_t no_cache; /* Does every step again, and keeps the new results. */
    /* For each RUN. */
    const char *const *network; /* None. */
    double cpus;
    int64_t memory_mb;
    int64_t disk_mb;
    int64_t timeout_ms; /* An hour. */
};

/* The images whose names begin with this are the steps that builds have cached. */
#define DSEC_BUILD_CACHE_PREFIX "_build/"

/* Builds a Dockerfile from the directory `context`. A step that fails is DSEC_INVALID, with its
 * line. Yields `json`: name, version, digest, config, built_steps and cached_steps. */
DSEC_API struct dsec_call *dsec_image_build(struct dsec_client *client, const char *context,
                                            const char *name,
                                            const struct dsec_build_options *options);
/* Takes the next bytes of a build's log, while it runs or afterwards: each step as it begins, and
 * each RUN's output as it ends. Returns how many it took. Does not block, and adds no NUL. */
DSEC_API size_t dsec_image_build_log(struct dsec_call *call, char *buffer, size_t capacity);
/* Removes one version ("name@3") or all. */
DSEC_API struct dsec_call *dsec_image_remove(struct dsec_client *client, const char *name);
/* Deletes from the store what nothing names. Yields `json`: what was freed. */
DSEC_API struct dsec_call *dsec_image_gc(struct dsec_client *client);

/* ---- Projects and grants. dsec_list() lists them ---- */

#define DSEC_QUOTA_ZERO INT64_MIN

/* The most that a project and all below it may hold together. 0 leaves a limit as it is,
 * DSEC_QUOTA_ZERO allows nothing, and DSEC_NEVER leaves only the limits of those above it. */
struct dsec_quota_options {
    size_t size;
    int64_t sandboxes;
    int64_t cpu_millis;
    int64_t memory_mb;
    int64_t devices;
};

/* "lab.vision" is a child of "lab". A limit above the parent's is DSEC_QUOTA. */
DSEC_API struct dsec_call *dsec_project_create(struct dsec_client *client, const char *name,
                                               const struct dsec_quota_options *quota);
/* Lowers the limits below it where need be, and ends no sandbox. */
DSEC_API struct dsec_call *dsec_project_set(struct dsec_client *client, const char *name,
                                            const struct dsec_quota_options *quota);
/* Revokes its grants, and lets nothing new begin in it. DSEC_CONFLICT while it has children. */
DSEC_API struct dsec_call *dsec_project_remove(struct dsec_client *client, const char *name);

struct dsec_grant_options {
    size_t size;
    const char *project; /* The client's. */
    const char *rights;  /* Of "read,run,grade,images,admin". The client's, less "admin". */
    const char *job;     /* For this job alone. */
    int64_t ttl_ms;      /* 30 days, or what the client's own grant has left if that is less. */
};

/* Hands on a part of what the client's token has; more is DSEC_DENIED. Yields `json`: id,
 * principal, project, job, rights, expires_ms and token. The token cannot be asked for later. */
DSEC_API struct dsec_call *dsec_grant_create(struct dsec_client *client, const char *principal,
                                             const struct dsec_grant_options *options);
/* Also revokes all grants that came from it. */
DSEC_API struct dsec_call *dsec_grant_revoke(struct dsec_client *client, const char *id);

#ifdef __cplusplus
}
#endif

#endif

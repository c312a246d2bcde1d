/* The fold of one partition of `events` into state. Every reader of the log uses it.
 *
 * It does no I/O and never fails: an event that is a repeat, stale, malformed or impossible changes
 * nothing. The structures are for reading; only common/model writes them. Pointers into a model
 * are valid until the next model_apply(). Walk hashes with `hh.next` and lists with `next`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <uthash.h>

#include "common/base/error.h"
#include "common/model/amounts.h"
#include "dsec/v1/events.pb-c.h"
#include "dsec/v1/orders.pb-c.h"

enum {
    MODEL_VERSION = 1, /* Of the records on requests, events, orders, heartbeats and catalog. */
    MODEL_ID_SIZE = 32,
    MODEL_REQUEST_ID_SIZE = 64,
    MODEL_KEY_SIZE = 400,
    MODEL_EPISODE_SANDBOXES_MAX = 4096, /* Ended ones included. */
    MODEL_EPISODE_STEPS_MAX = 16384,    /* Requests with a step key. Commands don't count. */
    MODEL_RECENT_MAX = 16384,
};

struct model_resources {
    uint64_t cpu_millis;
    uint64_t memory_mb; /* With the overhead of virtual machines. */
    uint64_t disk_mb;
    uint64_t sandboxes;
    uint64_t base_mb; /* The memory that they take before they do any work. */
};

/* One incarnation of a node, for as long as a sandbox of this partition names it. */
struct model_host {
    char *name;
    uint64_t incarnation;
    char *address;                   /* As of the latest placement. */
    struct model_resources reserved; /* By the live sandboxes. */
    struct model_sandbox *sandboxes; /* The live ones: a list by `host_next`. */
    size_t users;
    char *key;
    UT_hash_handle hh;
};

/* Equal plans of a job are stored once. */
struct model_plan {
    Dsec__V1__Plan *message;
    uint8_t *packed;
    uint32_t index; /* Scratch space of model_save(). */
    size_t users;
    UT_hash_handle hh;
};

/* What an image reference, as written, means in a job. */
struct model_pin {
    char *reference;
    Dsec__V1__Image *image;
    UT_hash_handle hh;
};

struct model_sandbox {
    char id[MODEL_ID_SIZE];
    char *name;
    struct model_episode *episode;
    Dsec__V1__SandboxState state;
    struct model_plan *plan; /* NULL once it has ended. */
    uint64_t fingerprint;
    int64_t deadline_ms;
    char *request_id; /* Of its creator, until it has started. */
    int64_t request_offset;

    uint32_t attempt;        /* Placements so far. */
    struct model_host *host; /* NULL while it waits, and if it ended while waiting. */
    int64_t placed_offset;
    int64_t order_offset; /* Of the event that last changed what its node must do. */
    int64_t ttl_offset;   /* Of the latest `ttl_set`, or 0. */
    uint64_t sequence;    /* Of the node's latest report. */
    bool confirmed;       /* The node has obeyed that order. */
    bool settling;        /* The unconfirmed order comes from a preemption or an attach. */
    bool started;
    bool pause_wanted;
    bool grader;
    bool worker;
    /* Its grader, or its subject, while the two count as one against quotas. Otherwise NULL. */
    struct model_sandbox *partner;

    Dsec__V1__EndReason expired; /* A clock of the node's ran out. */
    char *offence;               /* The kind of a violation that its job kills for. */
    Dsec__V1__Ending *ending;    /* Not NULL once it must die, or has. */
    Dsec__V1__Verdict *verdict;

    struct model_sandbox *prev, *next; /* In its episode, oldest first. */
    struct model_sandbox *host_prev, *host_next;
    UT_hash_handle hh;
};

struct model_episode {
    char id[MODEL_ID_SIZE];
    char *name;
    struct model_job *job;
    uint32_t attempt;
    Dsec__V1__EpisodeState state;
    Dsec__V1__EndReason reason;
    Dsec__V1__Reward *reward; /* May be NULL, */
    Dsec__V1__Blob *saved;    /* and so may this. */
    struct model_sandbox *sandboxes;
    uint32_t sandbox_count;
    uint32_t live_count;
    uint64_t *steps; /* Pairs of Cause.step and Cause.arguments. */
    size_t step_count;
    struct model_episode *prev, *next; /* In its job, oldest first. */
    UT_hash_handle hh;
    UT_hash_handle name_hh;
};

struct model_job {
    char id[MODEL_ID_SIZE];
    char *project;
    char *name;
    char *key;
    Dsec__V1__JobState state;
    Dsec__V1__EndReason reason;
    Dsec__V1__JobOptions *options; /* With defaults filled in. */
    uint32_t attempt;
    uint64_t epoch;
    int64_t attach_offset;
    int64_t preempted_ms;
    size_t live_count;     /* Of sandboxes. */
    size_t settling_count; /* Likewise. */
    struct model_episode *episodes;
    struct model_episode *episodes_by_name; /* Those of the present attempt. */
    struct model_pin *pins;
    struct model_plan *plans;
    UT_hash_handle hh;
    UT_hash_handle key_hh;
};

/* A request at or above `requests_done` that the log has decided or answered. */
struct model_request {
    int64_t offset;
    bool answered;
    char subject_id[MODEL_ID_SIZE]; /* The sandbox, episode or job that the decision was about. */
    UT_hash_handle hh;
};

/* The id of a request that would take effect again if a second copy of it were decided. */
struct model_recent {
    UT_hash_handle hh;
    char id[];
};

/* Called from within model_apply(), after each change; any may be NULL, and none may change the
 * model. One event can change many things, and one thing more than once. A job that is reported as
 * JOB_ENDED is freed right afterwards, with its episodes and sandboxes. */
struct model_observer {
    void (*job_changed)(void *context, const struct model_job *job);
    void (*episode_changed)(void *context, const struct model_episode *episode);
    void (*sandbox_changed)(void *context, const struct model_sandbox *sandbox);
    /* Last, for every well-formed event, whether it won or not. */
    void (*event_read)(void *context, const Dsec__V1__Event *event, int64_t offset, bool won);
};

struct model {
    int32_t partition;
    int64_t next_offset;   /* Where to go on reading `events`. */
    int64_t requests_done; /* Where a placer goes on reading `requests`. */
    uint64_t skipped;      /* Malformed records, since this model was made or loaded. */
    struct model_job *jobs;
    struct model_job *jobs_by_key;
    struct model_episode *episodes;
    struct model_sandbox *sandboxes;
    struct model_host *hosts;
    struct model_request *requests;
    struct model_recent *recent; /* The last MODEL_RECENT_MAX, oldest first. */
    struct amounts_row *used;    /* By the live sandboxes that have a node. */
    struct amounts_row *allowed; /* These three are of the latest `allowance`. */
    uint64_t allowance_serial;
    uint64_t terms;
    const struct model_observer *observer;
    void *observer_context;
};

struct model *model_new(int32_t partition);
/* Accepts NULL. Calls no observer. */
void model_free(struct model *model);
/* `observer` must outlive its use, and replaces the earlier one. NULL for none. */
void model_observe(struct model *model, const struct model_observer *observer, void *context);

/* Folds the record at `offset` and returns whether it won. One below `next_offset` is ignored.
 * `event` is NULL for a record that could not be decoded. Copies what it keeps. */
bool model_apply(struct model *model, const Dsec__V1__Event *event, int64_t offset);
/* The same for a record as it is on the topic. */
bool model_apply_bytes(struct model *model, const void *data, size_t size, int64_t offset);

/* The whole state as bytes, which the caller frees. Equal states give equal bytes. */
uint8_t *model_save(const struct model *model, size_t *ret_size);
/* DSEC_INVALID for bytes that are damaged or of a newer version: then fold from the log alone. */
int model_load(const void *data, size_t size, struct model **ret_model, struct dsec_error *err);

/* These return NULL if there is none. */
struct model_job *model_job(const struct model *model, const char *id);
struct model_job *model_job_named(const struct model *model, const char *project, const char *name);
struct model_episode *model_episode(const struct model *model, const char *id);
struct model_episode *model_episode_named(const struct model_job *job, const char *name);
struct model_sandbox *model_sandbox(const struct model *model, const char *id);
/* Passes over those that have given up their name: see model_sandbox_void(). */
struct model_sandbox *model_sandbox_named(const struct model_episode *episode, const char *name);
struct model_host *model_host(const struct model *model, const char *name, uint64_t incarnation);
/* The host of the live sandboxes that have this link. */
struct model_host *model_link_host(const struct model_episode *episode, const char *link);
/* The subject in whose share of the quotas a grader with this plan would run. It has one at a time.
 */
struct model_sandbox *model_carrier(const struct model *model, const struct model_job *job,
                                    const Dsec__V1__Plan *plan);
const Dsec__V1__Image *model_pinned(const struct model_job *job, const char *reference);
/* The hash of the arguments with which the step was taken. */
const uint64_t *model_step(const struct model_episode *episode, uint64_t step);
const struct model_request *model_request(const struct model *model, int64_t offset);

bool model_request_answered(const struct model *model, int64_t offset);
/* Whether some copy of the request has taken effect, as far as `recent` tells. */
bool model_request_recent(const struct model *model, const char *id);
bool model_sandbox_live(const struct model_sandbox *sandbox);
/* It ended without having started or, if it is a grader, without a verdict. */
bool model_sandbox_void(const struct model_sandbox *sandbox);
/* It is a worker that runs, with time left: that holds its job's lease. */
bool model_sandbox_works(const struct model_sandbox *sandbox);
Dsec__V1__Want model_sandbox_want(const struct model_sandbox *sandbox);
struct model_resources model_resources_of(const Dsec__V1__SandboxSpec *spec);
/* The memory that new sandboxes are taken to need until their node has measured them. */
uint64_t model_resources_expected_mb(const struct model_resources *fresh, uint64_t guess_mb);
void model_resources_add(struct model_resources *sum, const struct model_resources *part);
/* Stops at zero. */
void model_resources_subtract(struct model_resources *sum, const struct model_resources *part);

/* Writes "<project>/<job>". */
void model_job_key(const char *project, const char *job, char ret_key[MODEL_KEY_SIZE]);
/* "create", "placed", ...; "unknown" for a body that this version lacks. */
const char *model_event_type(const Dsec__V1__Event *event);
/* The public words, such as "running" and "episode_ended". "" for none, "unknown" for newer ones.
 */
const char *model_job_state_name(Dsec__V1__JobState state);
const char *model_episode_state_name(Dsec__V1__EpisodeState state);
const char *model_sandbox_state_name(Dsec__V1__SandboxState state);
const char *model_reason_name(Dsec__V1__EndReason reason);

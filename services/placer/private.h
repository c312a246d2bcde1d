/* What the files of the placer's core share. */
#pragma once

#include "common/model/agenda.h"
#include "dsec/v1/requests.pb-c.h"
#include "services/placer/pick.h"
#include "services/placer/placer.h"

enum {
    /* An event of ours that has not come back after this long is taken for lost. */
    READ_BACK_MS = 10000,
    DETAIL_SIZE = 256,
};

struct queue {
    struct pending *first;
};

enum sent { SENT_NOTHING, SENT_DECISION, SENT_ANSWER };

/* A request whose answer is not in the log yet. */
struct pending {
    int64_t offset;
    Dsec__V1__Request *request;
    struct lane *lane;
    uint64_t barrier; /* The first one that is raised after its arrival. */
    enum sent sent;
    uint32_t decisions;
    bool checked;
    int64_t due_ms;
    struct queue *queue;     /* The one that it is in, if any. */
    struct waiters *waiters; /* If that is theirs. */
    struct pending *prev, *next;
    UT_hash_handle hh;
};

/* The requests that wait for a change of one job, episode or sandbox. */
struct waiters {
    char id[MODEL_ID_SIZE];
    struct queue queue;
    UT_hash_handle hh;
};

/* Requests and events are read separately, so a client may know of an event that the placer has
 * not read. Past a barrier, the placer has read all that was written when it raised it. */
struct barrier {
    uint64_t raised;
    uint64_t passed;
    bool asking;
    bool failed;
    int64_t events_end;
    int64_t catalog_end;
    struct queue queue;
};

/* A `placed` that has not come back yet. */
struct flight {
    char sandbox_id[MODEL_ID_SIZE];
    struct fleet_node *node; /* NULL if its room is not counted. */
    struct model_resources resources;
    struct lane *lane;
    struct amounts amounts;
    int64_t lost_ms;
    UT_hash_handle hh;
};

/* Why a sandbox has no node yet. */
struct hindrance {
    enum {
        HINDRANCE_NONE,
        HINDRANCE_ROOM,
        HINDRANCE_ALLOWANCE, /* Its quotas have enough, but the partition has not claimed it yet. */
        HINDRANCE_QUOTA,
        HINDRANCE_TOO_LARGE, /* For a quota, even if nothing else used it. */
    } what;
    const struct project *project; /* With the last two: whose quota, and of what. */
    enum quota_kind kind;
};

/* A lane's, or one that another placer has announced. */
struct bid {
    Dsec__V1__Bid *message;
    int32_t partition;
    const struct lane *lane; /* NULL for another placer's. */
    int64_t heard_ms;
    struct bid *prev, *next;
};

/* The lanes with waiting sandboxes whose projects have the same one at the top. A tenant can make
 * any number of projects, which must gain it no turns and cost the others no time. */
struct tree {
    char name[PROJECT_NAME_SIZE];
    int64_t since_ms;     /* As a lane's. */
    size_t in_play;       /* Lanes in the placer's `waiting`. */
    struct lane *benched; /* The rest, which take their places in turn. */
    UT_hash_handle hh;
};

/* What one project has under way in one partition. */
struct lane {
    char project[PROJECT_NAME_SIZE];
    struct partition *partition;
    size_t users;    /* Requests and flights. */
    int64_t busy_ms; /* When it last had any, or a waiting sandbox. */

    struct queue ready; /* Of requests. */
    size_t unread;      /* Requests that have sent an event. */
    struct amounts in_flight;

    struct agenda waiting;    /* Sandboxes without a node, oldest first. */
    char head[MODEL_ID_SIZE]; /* The one that `bid` is for, or "". */
    struct bid *bid;          /* May be NULL. */
    bool head_overdue;        /* The lane's other sandboxes leave what is gathered for it. */
    struct amounts need;      /* Covers any one of those that wait only for an allowance. */
    int64_t pass_ms;          /* When all of them try again. */
    int64_t since_ms;         /* Unix time at which it was last served, or began to wait. */
    uint64_t held_elsewhere;  /* The project's sandboxes in other partitions, as far as known. */
    const struct model_plan *hindered_plan; /* Within one flush, with its hindrance. */
    struct hindrance hindrance;

    struct tree *tree;        /* NULL unless sandboxes wait. */
    int64_t play_ms;          /* When it came into play, or 0 while it is benched. */
    struct lane *prev, *next; /* In the placer's `waiting`, or the tree's `benched`. */
    UT_hash_handle hh;
};

struct partition {
    struct placer *placer;
    struct model *model;
    struct pending *requests; /* By offset, oldest first. */
    int64_t requests_due_ms;  /* None of them is due before. */
    struct lane *lanes;
    struct waiters *waiters;
    struct barrier barrier;
    struct agenda sandboxes; /* Those that changed, or whose order is not confirmed. */
    struct flight *flights;
    int64_t announced_ms; /* 0 if the others know that nothing waits. */
    bool bids_changed;
    /* Until then an `allowance` or a statement is taken to be on its way. */
    int64_t allowance_due_ms;
    uint64_t statements_read;
    struct partition *next;
};

struct placer {
    struct placer_options options;
    const struct outlet *outlet;
    struct fleet fleet;
    struct partition *partitions;
    struct lane *waiting; /* Those with waiting sandboxes that are in play. */
    struct tree *trees;
    struct bid *bids;
    struct rivals rivals; /* Scratch space of bids_ahead_of(). */
    size_t rivals_capacity;
    bool stirred;              /* Since the last flush there may be new room or quota. */
    bool quotas_due;           /* The next flush looks at the allowances. */
    int64_t ledger_offset;     /* As of the last flush. */
    int64_t checkpoint_offset; /* Of the last one that it wrote. */
    struct placer_counters counters;
};

/* lane.c. Finds or adds. A lane that has long been idle goes at a tick. */
struct lane *lane_of(struct partition *partition, const char *project);
/* NULL if there is none. */
struct lane *lane_find(const struct partition *partition, const char *project);
/* With the flights. `lane` may be NULL. */
struct amounts lane_use(const struct partition *partition, const struct lane *lane,
                        const char *project);
/* As its first sandbox begins to wait, and when its last no longer does. */
void lane_join(struct lane *lane);
void lane_leave(struct lane *lane);
void lanes_tick(struct partition *partition);
/* After the partition's requests and flights. */
void lanes_clear(struct partition *partition);

/* pending.c: where requests wait. */
void pending_add(struct partition *partition, Dsec__V1__Request *request, int64_t offset);
void pending_remove(struct partition *partition, struct pending *pending);
void pending_set_sent(struct pending *pending, enum sent sent);
/* It is taken up again then, unless something else has brought that about. */
void pending_set_due(struct pending *pending, int64_t due_ms);
void pending_wait_for(struct partition *partition, struct pending *pending, const char *id);
/* If not, the request waits until it has. */
bool pending_passed_barrier(struct partition *partition, struct pending *pending);
void pending_wake_waiters(struct partition *partition, const char *id);
void pending_read_back(struct partition *partition, const Dsec__V1__Event *event);
void pending_tick(struct partition *partition);
void pending_flush(struct partition *partition);

/* decide.c: takes a request one step on. Afterwards it waits for something, or has sent something.
 */
void decide(struct partition *partition, struct pending *pending);

/* place.c: what becomes of sandboxes once they are created. */
struct place {
    struct lane *lane;
    const struct model_job *job;
    const struct model_episode *episode; /* NULL if it is not in the log yet. */
    const Dsec__V1__Plan *plan;
    Dsec__V1__Subject *subject;
    uint32_t attempt;
};

/* Appends `placed`, unless something hinders. */
struct hindrance place_try(struct partition *partition, const struct place *place);
/* The sandbox that this one is made from on the spot, if any: a grader's subject, or the parent of
 * a fork of memory. */
const struct model_sandbox *place_source(const struct partition *partition,
                                         const Dsec__V1__Plan *plan);
/* The one node that it can go to, if there is such a rule for it. */
const struct model_host *place_pin(const struct partition *partition, const struct place *place);
bool place_in_flight(const struct partition *partition, const char *sandbox_id);
void place_read_back(struct partition *partition, const Dsec__V1__Event *event, bool won);
void place_tick(struct partition *partition);
void place_flush(struct partition *partition);
void place_clear(struct partition *partition);

/* waiting.c: sandboxes without a node. */
void waiting_add(struct partition *partition, const struct model_sandbox *sandbox);
void waiting_flush(struct placer *placer);

/* bids.c: whose turn it is, among the lanes of all placers. */
bool bids_lane_first(const struct lane *lane, const struct lane *other);
/* `lane` may be NULL, for one that waits for nothing. */
bool bids_is_ahead(const struct bid *bid, const struct lane *lane);
/* The lane's own bid, if that goes before its other sandboxes. Otherwise NULL. */
const struct bid *bids_overdue(const struct lane *lane);
/* Valid until the next call, or a change of the bids. */
struct rivals bids_ahead_of(const struct lane *lane);
void bids_count_elsewhere(struct lane *lane);
/* `waited_ms` is the sandbox's. */
void bids_make(const struct place *place, struct hindrance hindrance, int64_t waited_ms);
void bids_withdraw(struct lane *lane);
/* False if it makes no sense. */
bool bids_hear(struct placer *placer, const Dsec__V1__Demand *demand);
/* Forgets those of other placers that were heard before this time. -1 is every partition. */
void bids_forget(struct placer *placer, int32_t partition, int64_t before_ms);
void bids_tick(struct placer *placer);
void bids_announce(struct partition *partition);

/* quota.c: what quotas leave for a project in a partition. */
struct headroom {
    bool limited;   /* If not, the rest is void. */
    uint64_t terms; /* Of the latest change to one of its quotas. */
    bool known;     /* The ledger has heard from every partition since then. */
    bool contested; /* Another lane waits for one of these quotas. */
    struct amounts most;
    const struct project *tightest[QUOTA_KINDS];
};

struct headroom quota_headroom(const struct partition *partition, const char *project);
/* HINDRANCE_TOO_LARGE or none. */
struct hindrance quota_check_size(const struct placer *placer, const char *project,
                                  const Dsec__V1__Plan *plan);
struct hindrance quota_check(const struct partition *partition, const struct place *place,
                             bool *ret_limited);
/* Says which quota hinders, and what the sandbox needs of it. */
void quota_explain(struct hindrance hindrance, const Dsec__V1__Plan *plan, char *text, size_t size);

/* allowance.c: claims from the ledger what the partition needs, and gives back the rest. */
void allowance_flush(struct partition *partition);
void allowance_checkpoint(struct placer *placer);

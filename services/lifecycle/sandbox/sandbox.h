/* A sandbox on this node: its slot, and all that carries the slot's decisions out.
 *
 * Whoever changes one calls sandbox_changed(). What follows from the change (records, reports, the
 * backend's next action) happens later in the same turn of the loop, so nothing here re-enters its
 * caller. Nothing else looks at a sandbox but its alarm. It is freed only as a tombstone that has
 * no users or holds. */
#pragma once

#include <uthash.h>

#include "common/base/buffer.h"
#include "services/lifecycle/link/link.h"
#include "services/lifecycle/node.h"

/* A search for evidence, in memory of its caller's. */
struct audit {
    struct sandbox *sandbox; /* NULL unless it is under way. */
    void (*done)(void *context);
    void *context;
};

struct sandbox {
    struct node *node;
    const char *id;
    struct slot slot;
    bool unsaved;   /* The journal lacks a change of slot.record. */
    bool is_acting; /* It counts in the node's `acting`. */

    struct backend_box *box;       /* While anything of it may exist. */
    const struct backend_ops *ops; /* The box's. */
    char **layers;                 /* Digests of the mounted layers, lowest first. */
    size_t layer_count;
    struct backend_usage usage;
    bool found_frozen;
    bool may_have_remains; /* Of an earlier start. */
    uint64_t action_turn;  /* Not 0 while a best-effort one has an action under way. */
    int64_t retry_at_ms;   /* No action begins before then. */
    int64_t audit_at_ms;   /* 0 if nothing has run since the last audit. */
    struct audit audit;
    int64_t violations_at_ms;
    int64_t buried_at_ms; /* Not 0 while it is on the list of tombstones. */

    struct event *alarm;
    int64_t alarm_at_ms; /* 0 unless it is set. */
    bool is_settled;     /* Nothing has changed since the alarm rang. */

    struct link *link;
    bool awaits_hello;     /* The last part of SLOT_START. */
    struct buffer secrets; /* "NAME=value", each ending in NUL. */

    struct call *calls;
    struct step *steps;
    struct capture *captures;
    struct grader *grader;
    struct worker *worker;
    struct usage *samples; /* NULL until it is first measured. */

    UT_hash_handle hh;
    struct sandbox *prev, *next;
    struct sandbox *changed_prev, *changed_next;
};

/* For log_warning_about() and its like. */
#define SANDBOX_SUBJECT(sandbox) LOG_SUBJECT((sandbox)->slot.record->subject)

/* sandbox.c */

/* Starts the timers, takes over what the journal and the backend have, and destroys the rest. */
int sandboxes_open(struct node *node, struct dsec_error *err);
/* Leaves them running. */
void sandboxes_close(struct node *node);
void sandboxes_obey(struct node *node, const Dsec__V1__Order *order);
struct sandbox *sandbox_find(const struct node *node, const char *id);
void sandbox_changed(struct sandbox *sandbox);
/* It has been started or adopted, and is not ending. */
bool sandbox_is_up(const struct sandbox *sandbox);
/* A grader or a worker, which no worker may reach. */
bool sandbox_is_reserved(const struct sandbox *sandbox);
/* Does nothing if it has an ending already. */
void sandbox_doom(struct sandbox *sandbox, const Dsec__V1__Ending *ending);
void sandbox_doom_for(struct sandbox *sandbox, Dsec__V1__EndReason reason, const char *detail);
/* Counts a call or a step in or out. */
void sandbox_use(struct sandbox *sandbox);
void sandbox_unuse(struct sandbox *sandbox);
/* Adds the event to the journal's open transaction. */
void sandbox_put_report(struct sandbox *sandbox, struct slot_report *report);

/* alarm.c */

/* Call it at the end of each turn: has the sandbox looked at again when something is due. */
void alarm_set(struct sandbox *sandbox, int64_t now_ms);
void alarm_clear(struct sandbox *sandbox);

/* actions.c */

void sandbox_act(struct sandbox *sandbox, enum slot_action action);
void sandbox_action_done(struct sandbox *sandbox);
/* Ends SLOT_START with a failure. DSEC_INVALID blames the spec. */
void sandbox_fail_start(struct sandbox *sandbox, const struct dsec_error *failure);
/* The part of SLOT_START that follows a grader's preparation. */
void sandbox_launch(struct sandbox *sandbox);
void sandbox_free_layers(struct sandbox *sandbox);

/* loan.c. The two calls about an action may be repeated. */

void loan_open(struct node *node);
void loan_close(struct node *node);
void loan_begin_action(struct sandbox *sandbox);
void loan_end_action(struct sandbox *sandbox);

/* connection.c */

/* NULL unless its image is a bootable disk. Only such a sandbox can lack an init. */
const Dsec__V1__Disk *sandbox_disk(const struct sandbox *sandbox);
bool sandbox_has_init(const struct sandbox *sandbox);
/* Opens a link to init in place of any other, and takes up the steps that are under way. */
int sandbox_connect(struct sandbox *sandbox, struct dsec_error *err);
void sandbox_disconnect(struct sandbox *sandbox);
/* Init has died or misbehaved: ends the sandbox, and decides whose fault that is. */
void sandbox_wreck(struct sandbox *sandbox, const char *why);
/* DSEC_PLATFORM if the reply, to a call that began at `began_time_ms`, may owe anything to a fault
 * of ours. With `strict`, one that looks like a success is doubted too. DSEC_SANDBOX_ENDED if
 * the reply has ended the sandbox: the call then gets that ending, as if it had no reply. */
int sandbox_vet(struct sandbox *sandbox, const Dsec__V1__InitReply *reply, int64_t began_time_ms,
                bool strict, struct dsec_error *err);

/* secrets.c. Secrets stay in memory, the keeper's across a restart. */

int secrets_set(struct sandbox *sandbox, const ProtobufCBinaryData *entries, size_t count,
                struct dsec_error *err);
bool secrets_are_missing(const struct sandbox *sandbox);
int secrets_keep(const struct sandbox *sandbox, struct dsec_error *err);
void secrets_recover(struct sandbox *sandbox);
void secrets_drop(struct sandbox *sandbox);

/* wiring.c */

/* DSEC_INVALID names a rule that this node cannot enforce. */
int wiring_check(const struct sandbox *sandbox, struct dsec_error *err);
bool wiring_is_needed(const struct sandbox *sandbox);
/* Calls `done` later, unless it fails. Rules that fail the check count as none. */
int wiring_apply(struct sandbox *sandbox, network_done *done, void *context,
                 struct dsec_error *err);
void wiring_adopt(struct sandbox *sandbox);
void wiring_on_denied(void *node, const char *id, const char *detail);

/* violations.c */

/* Has the backend and the network report what they have seen. `done` may be NULL. */
void violations_audit(struct sandbox *sandbox, struct audit *audit, void (*done)(void *context),
                      void *context);

/* `detail` may be any text. A `count` of 0 states a fact, which counts once however often it comes.
 */
void violations_add(struct sandbox *sandbox, const char *kind, const char *detail, uint64_t count);
/* Adds the events that are due to the open transaction, and says whether there were any. Call
 * violations_told() if that commits. */
bool violations_put(struct sandbox *sandbox, int64_t now_ms);
void violations_told(struct sandbox *sandbox, int64_t now_ms);
/* When violations_put() has repeats to tell, or SLOT_NEVER. */
int64_t violations_due_ms(const struct sandbox *sandbox);

/* Steps run exactly once.
 *
 * A step is in the journal before init hears of it, and its outcome is there, and in the outbox,
 * before a client or init is told. Whenever that order is broken off (the link ends, the service
 * dies, the disk is full) init is asked what became of the step: it has it, or never saw it. */
#pragma once

#include "services/lifecycle/serve/call.h"

enum { STEP_ID_SIZE = 25 };

struct step {
    struct sandbox *sandbox;
    char id[STEP_ID_SIZE];  /* For init and the journal. Empty for a pack, which can be repeated. */
    Dsec__V1__Step *record; /* As it began. */
    struct link_call *link_call;
    bool is_join;
    bool with_machine; /* Its input is being sent. */
    int64_t join_at_ms;
    struct capture *capture;
    struct buffer secrets; /* The command's own. A restart loses them. */

    /* The input of a step that takes a stream. */
    struct call *feeder; /* Until the stream's end. */
    struct buffer input;
    uint64_t input_bytes;
    struct digest *input_digest;

    /* While a worker stores the outcome. */
    Dsec__V1__Step *ended;
    Dsec__V1__InitReply *reply;

    struct step *prev, *next;
};

/* repeat.c */

/* Answers the call from a record, joins it to a step under way, or begins its step. */
void step_ask(struct call *call);
/* The same, once call->record exists. */
void step_decide(struct call *call);
/* Answers from a step that has ended. `reply` stands for its own, which lacks the output. */
void step_answer(struct call *call, const Dsec__V1__Step *ended, const Dsec__V1__InitReply *reply);

/* step.c */

void step_begin(struct call *call);
/* A step of the node's own, whose record it takes. With `refusal`, that is its outcome at once. */
void step_begin_own(struct sandbox *sandbox, Dsec__V1__Step *record,
                    const Dsec__V1__InitReply *refusal);
/* Returns false if the call should pause. Chunks of any call but the feeder are dropped. */
bool step_feed(struct step *step, const struct call *call, const Dsec__V1__Chunk *chunk);
/* If the call's step still waits for the call's bytes, it never happened. */
void step_undo_unfed(struct call *call);
void step_leave(struct step *step, const struct call *call);

/* At start-up, after the sandboxes. */
int steps_restore(struct node *node, struct dsec_error *err);
/* Whether a step has no call to init. */
bool steps_are_adrift(const struct sandbox *sandbox);
/* Asks init about each such step. */
void steps_join(struct sandbox *sandbox);
/* The link is freed. If the sandbox is ending, its steps end with that. */
void steps_disconnect(struct sandbox *sandbox);
bool steps_include(const struct sandbox *sandbox, const char *id);
bool steps_have_key(const struct sandbox *sandbox, const char *key);
/* For shutting down: they stay in the journal. */
void steps_drop(struct sandbox *sandbox);

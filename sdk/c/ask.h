/* Requests through the log, and what their answers mean. Any thread may make these calls. */
#pragma once

#include "dsec/v1/requests.pb-c.h"
#include "sdk/c/call.h"

/* Declares `request`, with the given member as its body. */
#define REQUEST(request, NAME, member, body)                                                       \
    Dsec__V1__Request request = DSEC__V1__REQUEST__INIT;                                           \
    (request).body_case = DSEC__V1__REQUEST__BODY_##NAME;                                          \
    (request).member = (body)

/* Copies the request, addresses it to the target and sends it. Waits the client's retry time, or
 * `patience_ms` unless that is 0. The call's `message` is the Answer; a refusal fails it. Yields
 * `json` about the innermost thing that the target names. */
struct dsec_call *ask(struct target *target, Dsec__V1__Request *request, int64_t patience_ms);
/* The present state of the target, as ask() gives it, whatever the handle's epoch. */
struct dsec_call *ask_inspect(struct target *target, int64_t patience_ms);
/* The same, but from the views if the job has ended. */
struct dsec_call *ask_state(struct target *target);

/* Takes over an ask(), and answers from the views if that finds the job ended. */
struct dsec_call *ask_or_recall(struct target *target, struct dsec_call *asked);
/* Takes over a call that yields as ask() does, and yields a handle in place of its message. */
struct dsec_call *ask_for_handle(struct target *target, struct dsec_call *asked,
                                 enum handle_kind kind);

/* On the loop, each of these finishes `call`. The first takes its `message` as an Answer. */
void answer_conclude(struct dsec_call *call);
void answer_refuse(struct dsec_call *call, const Dsec__V1__Error *error);
/* Fails it because the target's sandbox has ended. `ending` may be NULL. */
void answer_ended(struct dsec_call *call, const Dsec__V1__Ending *ending);

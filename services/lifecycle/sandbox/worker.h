/* Workers: sandboxes that run an agent's loop. The node starts a worker's command, gives it a
 * credential and a way to the gateway, records its result as a step, and then ends the sandbox.
 *
 * All of that follows from the plan and the journal, so a restart of the node just takes it up. */
#pragma once

#include "services/lifecycle/sandbox/sandbox.h"

/* Does nothing unless it is a worker. Call it before each connection to init. */
int worker_open(struct sandbox *sandbox, struct dsec_error *err);
/* It is an open worker, and its command is not under way. */
bool worker_awaits_start(const struct sandbox *sandbox);
/* Takes the next step with its command, if it is an open worker. */
void worker_advance(struct sandbox *sandbox);
/* The link to init is freed. */
void worker_disconnect(struct sandbox *sandbox);
void worker_close(struct sandbox *sandbox);

/* DSEC_DENIED for the claims of a worker that is not alive on this node. */
int worker_check_present(const struct node *node, const struct token_claims *claims,
                         struct dsec_error *err);
/* For calls that a worker may make from another node: refuses one that has ended on this one. */
int worker_check_not_ended(const struct node *node, const struct token_claims *claims,
                           struct dsec_error *err);

/* Each appends "NAME=value" and a NUL, as in `sandbox->secrets`, and nothing for other sandboxes.
 */
void worker_list_settings(const struct sandbox *sandbox, struct buffer *into);
void worker_list_secrets(const struct sandbox *sandbox, struct buffer *into);

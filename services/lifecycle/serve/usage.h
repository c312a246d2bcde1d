/* What a sandbox uses: now, and as sampled earlier. Samples are kept in memory only. */
#pragma once

#include "services/lifecycle/serve/call.h"

/* Answers a UsageCall. */
void usage_serve(struct call *call);
/* When the sandbox's spec asks for the next sample, or SLOT_NEVER. The sandbox must be up. */
int64_t usage_due_ms(const struct sandbox *sandbox);
/* Takes it, if it is due. */
void usage_tick(struct sandbox *sandbox, int64_t now_ms);
/* Accepts NULL. */
void usage_free(struct usage *usage);

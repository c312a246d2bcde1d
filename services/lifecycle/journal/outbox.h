/* Carries the journal's letters to the bus, in order and at least once. */
#pragma once

#include "common/bus/bus.h"
#include "services/lifecycle/journal/journal.h"

struct outbox;

/* Starts with the letters that are there. The arguments must outlive it. */
struct outbox *outbox_new(struct event_base *loop, struct journal *journal, struct bus *bus);
/* Free the bus first. Accepts NULL. */
void outbox_free(struct outbox *outbox);

/* Call one of these after committing letters: the first if somebody waits for them, the second if
 * more such are about to follow, and the third if nobody waits. */
void outbox_send_now(struct outbox *outbox);
void outbox_send_in_turn(struct outbox *outbox);
void outbox_send_soon(struct outbox *outbox);

/* What the files behind slot.h share. */
#pragma once

#include "services/lifecycle/core/slot.h"

enum { SLOT_RECORD_VERSION = 1 };

bool phase_is_alive(Dsec__V1__Phase phase);
bool phase_has_room(Dsec__V1__Phase phase);
bool slot_wants_pause(const Dsec__V1__SlotState *state);

/* slot_clocks.c */
void slot_enter_phase(struct slot *slot, Dsec__V1__Phase phase, int64_t now_ms);
bool slot_is_idle_for(const struct slot *slot, uint64_t limit_ms, int64_t now_ms);
uint64_t slot_ttl_left_ms(const struct slot *slot, int64_t now_ms);
void slot_restart_ttl(struct slot *slot, int64_t now_ms);
Dsec__V1__EndReason slot_expiry(const struct slot *slot, int64_t now_ms);
void slot_end_squeeze(struct slot *slot, int64_t now_ms);
void slot_review_squeeze(struct slot *slot, int64_t now_ms);

/* Reads the node's memory from a few files, however many sandboxes it has. */
#pragma once

#include "services/lifecycle/container/hierarchy.h"
#include "services/lifecycle/core/room.h"

/* The least of what the host has, and of what each cgroup above the sandboxes leaves. Blocks. */
int gauge_read(const struct hierarchies *hierarchies, struct room_reading *ret_reading,
               struct dsec_error *err);

/* Whether a command ended for want of memory, and whose memory that was. The kernel counts kills
 * for the whole workload, so a command is judged by what happened while it ran. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "init/settings.h"

struct oom {
    uint64_t kills, limit_hits; /* As last read. */
    uint64_t own_kills, host_kills;
    uint64_t host_kills_told; /* In some command's verdict. */
    int64_t read_us, limit_hit_us;
    int64_t inner_lead; /* On v1: the workload's notices less the outer cgroup's. */
    bool limit_was_hit;
    uint64_t started;
    uint32_t running;
};

/* What was so when a command began. */
struct oom_window {
    uint64_t own_kills, host_kills, started;
    bool alone;
};

struct oom_suspect {
    bool killed; /* By SIGKILL, or its shell says so of a child. */
    bool failed;
    uint64_t peak_bytes;
};

enum oom_verdict { OOM_NONE, OOM_OWN, OOM_HOST };

/* Reads the kernel's counters, and calls oom_count. Do so before oom_begin and oom_end. */
void oom_refresh(struct oom *oom, const struct settings *settings, int64_t now_us);
/* Refreshes now and then while it matters, so that a hit explains only the kills that follow soon.
 */
void oom_tick(struct oom *oom, const struct settings *settings, int64_t now_us);
/* Takes the totals of kills, and of times that the sandbox's own limit was hit. */
void oom_count(struct oom *oom, uint64_t kills, uint64_t limit_hits, int64_t now_us);

/* What the host killed between commands, such as a server, counts against the next one. */
struct oom_window oom_begin(struct oom *oom);
enum oom_verdict oom_end(struct oom *oom, const struct oom_window *window,
                         struct oom_suspect suspect);
/* Ends a command whose verdict nobody will hear. */
void oom_drop(struct oom *oom);

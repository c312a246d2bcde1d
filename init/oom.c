#include "init/oom.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The kernel counts the hit before the kill, so one reading may fall between the two. */
#define KILL_DELAY_US_MAX 5000000
#define REFRESH_US 200000
#define LARGE_BYTES (16U << 20)

static bool read_counter(const char *text, const char *key, uint64_t *ret)
{
    const char *found = strstr(text, key);
    if (found)
        *ret = strtoull(found + strlen(key), NULL, 10);
    return found;
}

static uint64_t take_events(int fd)
{
    eventfd_t count = 0;
    return fd >= 0 && eventfd_read(fd, &count) == 0 ? count : 0;
}

void oom_refresh(struct oom *oom, const struct settings *settings, int64_t now_us)
{
    char text[512] = {0};
    uint64_t kills = 0, limit_hits = 0;
    oom->read_us = now_us;
    if (pread(settings->memory_events_fd, text, sizeof text - 1, 0) <= 0 ||
        !read_counter(text, "\noom_kill ", &kills))
        return;
    if (settings->oom_fd >= 0) {
        /* A limit further up tells both cgroups, the outer first: a reading may fall between. */
        oom->inner_lead += (int64_t)take_events(settings->oom_fd);
        oom->inner_lead -= (int64_t)take_events(settings->outer_oom_fd);
        limit_hits = oom->limit_hits + (oom->inner_lead > 0);
        if (oom->inner_lead > 0)
            oom->inner_lead = 0;
    } else if (settings->has_machine || !read_counter(text, "\noom ", &limit_hits)) {
        limit_hits = kills;
    }
    oom_count(oom, kills, limit_hits, now_us);
}

void oom_tick(struct oom *oom, const struct settings *settings, int64_t now_us)
{
    if ((oom->running > 0 || oom->limit_was_hit) && now_us - oom->read_us >= REFRESH_US)
        oom_refresh(oom, settings, now_us);
}

void oom_count(struct oom *oom, uint64_t kills, uint64_t limit_hits, int64_t now_us)
{
    bool hit = limit_hits > oom->limit_hits;
    *(hit || oom->limit_was_hit ? &oom->own_kills : &oom->host_kills) += kills - oom->kills;
    if (hit)
        oom->limit_hit_us = now_us;
    oom->limit_was_hit =
        hit || (oom->limit_was_hit && now_us - oom->limit_hit_us < KILL_DELAY_US_MAX);
    oom->kills = kills;
    oom->limit_hits = limit_hits;
}

struct oom_window oom_begin(struct oom *oom)
{
    return (struct oom_window){.own_kills = oom->own_kills,
                               .host_kills = oom->host_kills_told,
                               .started = ++oom->started,
                               .alone = oom->running++ == 0};
}

void oom_drop(struct oom *oom)
{
    oom->running--;
}

enum oom_verdict oom_end(struct oom *oom, const struct oom_window *window,
                         struct oom_suspect suspect)
{
    oom_drop(oom);
    oom->host_kills_told = oom->host_kills;
    /* The host's kill may have changed any result, even one that looks good. */
    if (oom->host_kills > window->host_kills)
        return OOM_HOST;
    /* `a & b & wait` exits with 0 whatever became of its workers, hence the lesser signs. */
    bool alone = window->alone && oom->started == window->started;
    int signs = alone + suspect.failed + (suspect.peak_bytes >= LARGE_BYTES);
    return oom->own_kills > window->own_kills && (suspect.killed || signs >= 2) ? OOM_OWN
                                                                                : OOM_NONE;
}

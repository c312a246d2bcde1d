#include "services/lifecycle/container/gauge.h"

#include <string.h>
#include <sys/param.h>

#include "common/base/file.h"
#include "common/base/text.h"

enum { FILE_MAX_BYTES = 65536, MIB_SHIFT = 20, KIB_PER_MIB = 1024 };

/* What differs between cgroup v1 and v2. The keys are of memory.stat. */
struct names {
    const char *limits[3], *usage;
    const char *cache_keys[4], *own_keys[3];
};

static const struct names versions[] = {
    {{"memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     {"total_inactive_file ", "total_active_file "},
     {"total_rss ", "total_shmem "}},
    {{"memory.max", "memory.high"},
     "memory.current",
     {"inactive_file ", "active_file ", "slab_reclaimable "},
     {"anon ", "shmem "}},
};

/* "" if it cannot be read. */
static char *read_text(const char *folder, const char *name)
{
    struct dsec_error ignored;
    SCOPED_BUFFER text = {0};
    SCOPED_MEMORY char *path = text_format("%s/%s", folder, name);
    (void)file_read(AT_FDCWD, path, FILE_MAX_BYTES, &text, &ignored);
    return text_copy((char *)text.data);
}

/* The number on the line that begins with the key, or 0. */
static uint64_t number_after(const char *text, const char *key)
{
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n')
            return strtoull(at + strlen(key), NULL, 10);
    return 0;
}

static uint64_t statistic_mb(const char *folder, const char *const *keys)
{
    SCOPED_MEMORY char *text = read_text(folder, "memory.stat");
    uint64_t bytes = 0;
    for (; *keys; keys++)
        bytes += number_after(text, *keys);
    return bytes >> MIB_SHIFT;
}

static void apply_limit(const char *folder, const struct names *names, uint64_t host_mb,
                        struct room_reading *reading)
{
    uint64_t limit_mb = host_mb;
    for (const char *const *name = names->limits; *name; name++) {
        SCOPED_MEMORY char *text = read_text(folder, *name);
        if (*text && !text_after(text, "max"))
            limit_mb = MIN(limit_mb, MAX(strtoull(text, NULL, 10) >> MIB_SHIFT, 1));
    }
    if (limit_mb == host_mb)
        return;
    SCOPED_MEMORY char *usage = read_text(folder, names->usage);
    uint64_t usage_mb = strtoull(usage, NULL, 10) >> MIB_SHIFT;
    uint64_t cache_mb = statistic_mb(folder, names->cache_keys);
    uint64_t held_mb = MIN(usage_mb - MIN(usage_mb, cache_mb), limit_mb);
    reading->total_mb = MIN(reading->total_mb, limit_mb);
    reading->available_mb = MIN(reading->available_mb, limit_mb - held_mb);
}

int gauge_read(const struct hierarchies *hierarchies, struct room_reading *ret_reading,
               struct dsec_error *err)
{
    const struct names *names = &versions[hierarchies->unified];
    SCOPED_MEMORY char *host = read_text("/proc", "meminfo");
    SCOPED_MEMORY char *stalls = read_text("/proc/pressure", "memory"); /* Only with PSI. */
    SCOPED_MEMORY char *folder = text_copy(hierarchies->folders[CONTROLLER_MEMORY]);
    uint64_t host_mb = number_after(host, "MemTotal:") / KIB_PER_MIB;
    if (host_mb == 0)
        return dsec_fail(err, DSEC_PLATFORM, 0, "/proc/meminfo does not tell the host's memory");
    *ret_reading = (struct room_reading){
        .total_mb = host_mb,
        .available_mb = number_after(host, "MemAvailable:") / KIB_PER_MIB,
        .used_mb = statistic_mb(folder, names->own_keys) +
                   statistic_mb(hierarchies->idle->folders[CONTROLLER_MEMORY], names->own_keys),
        .stall_percent = number_after(stalls, "full avg10="),
    };
    /* Limits may change at any time. In a container, even the root has one. */
    for (char *slash; text_after(folder, HIERARCHIES_ROOT "/") && (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        apply_limit(folder, names, host_mb, ret_reading);
    }
    return 0;
}

#include "services/lifecycle/container/cgroup_files.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"

enum { FILE_MAX_BYTES = 4 << 20, POLL_FIRST_US = 100 };

const char *cgroup_pick(const struct cgroup *cgroup, const char *v1, const char *v2)
{
    return cgroup->hierarchies->unified ? v2 : v1;
}

bool cgroup_is_flat(const struct hierarchies *hierarchies, const char *node)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if ((hierarchies->folders[i] == node) != (i == CONTROLLER_MEMORY))
            return false;
    return true;
}

char *cgroup_path_in(const struct cgroup *cgroup, const char *node, const char *file)
{
    const char *rest = cgroup_is_flat(cgroup->hierarchies, node) ? text_after(file, "work/") : NULL;
    return text_format("%s/%s/%s", node, cgroup->id, rest ? rest : file);
}

char *cgroup_path_of(const struct cgroup *cgroup, enum controller controller, const char *file)
{
    return cgroup_path_in(cgroup, cgroup->hierarchies->folders[controller], file);
}

bool cgroup_inits_share_memory(const struct hierarchies *hierarchies)
{
    return cgroup_is_flat(hierarchies, hierarchies->folders[CONTROLLER_MEMORY]);
}

int cgroup_set_text(const struct cgroup *cgroup, enum controller controller, const char *file,
                    const char *text, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = cgroup_path_of(cgroup, controller, file);
    return file_set(AT_FDCWD, path, text, err);
}

int cgroup_set_number(const struct cgroup *cgroup, enum controller controller, const char *file,
                      uint64_t number, struct dsec_error *err)
{
    SCOPED_MEMORY char *text = text_format("%" PRIu64, number);
    return cgroup_set_text(cgroup, controller, file, text, err);
}

char *cgroup_get_text(const struct cgroup *cgroup, enum controller controller, const char *file)
{
    struct dsec_error err;
    SCOPED_BUFFER text = {0};
    SCOPED_MEMORY char *path = cgroup_path_of(cgroup, controller, file);
    (void)file_read(AT_FDCWD, path, FILE_MAX_BYTES, &text, &err);
    return text_copy((char *)text.data);
}

uint64_t cgroup_get_number(const struct cgroup *cgroup, enum controller controller,
                           const char *file, const char *key)
{
    SCOPED_MEMORY char *text = cgroup_get_text(cgroup, controller, file);
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

uint64_t cgroup_resident_bytes(const struct cgroup *cgroup)
{
    return cgroup_get_number(cgroup, CONTROLLER_MEMORY,
                             cgroup_pick(cgroup, "memory.usage_in_bytes", "memory.current"), "");
}

bool cgroup_wait_more(int64_t since_us, int64_t timeout_ms)
{
    int64_t waited_us = clock_now_us() - since_us;
    (void)usleep(MIN(MAX(waited_us / 2, POLL_FIRST_US), CGROUP_POLL_LAST_US));
    return waited_us < timeout_ms * 1000;
}

#include "services/lifecycle/container/spawner/stage.h"

#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/isolation/policy.h"

static char *take_strings(char *at, const char *end, uint32_t count, char **into)
{
    for (uint32_t i = 0; i < count && at; i++) {
        into[i] = at;
        at = memchr(at, '\0', end - at);
        at = at ? at + 1 : NULL;
    }
    return at;
}

static bool take_texts(struct launch_request *request, struct stage *into)
{
    const char *end = request->text + request->text_bytes;
    char *at = take_strings(request->text, end, request->protect_count, into->protect);
    at = take_strings(at, end, 2 * request->bind_count, into->binds);
    return take_strings(at, end, request->argument_count, into->arguments);
}

int stage_parse(struct launch_request *request, size_t size, const struct packet_fds *fds,
                struct stage *ret, struct dsec_error *err)
{
    if (request->version != LAUNCH_VERSION)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the spawner speaks version %d, not %u",
                         LAUNCH_VERSION, request->version);
    *ret = (struct stage){.request = request};
    size_t mount_count = request->direct ? 0 : 1ULL + request->layer_count;
    if (size != offsetof(struct launch_request, text) + request->text_bytes ||
        fds->count != 1ULL + request->entry_count + request->inherited_count + mount_count ||
        request->protect_count > BACKEND_MAX_PROTECTED_PATHS || request->argument_count == 0 ||
        request->argument_count > LAUNCH_MAX_ARGUMENTS || request->bind_count > BACKEND_MAX_BINDS ||
        !take_texts(request, ret))
        return dsec_fail(err, DSEC_PLATFORM, 0, "the spawner got a malformed request");
    ret->reply_fd = fds->fds[0];
    ret->entry_fds = fds->fds + 1;
    ret->inherited_fds = ret->entry_fds + request->entry_count;
    ret->mount_fds = ret->inherited_fds + request->inherited_count;
    return 0;
}

int stage_arrange_fds(const struct stage *stage, int *last_fd, struct dsec_error *err)
{
    int next = LAUNCH_FIRST_INHERITED_FD;
    int count = (int)stage->request->inherited_count;
    int aside = fcntl(*last_fd, F_DUPFD, next + count);
    if (aside < 0)
        return dsec_fail(err, DSEC_OS, errno, "pass on a descriptor");
    *last_fd = aside;
    /* They arrived in rising order above the spawner's socket, so none is overwritten. */
    for (int i = 0; i < count; i++)
        if (dup2(stage->inherited_fds[i], next++) < 0)
            return dsec_fail(err, DSEC_OS, errno, "pass on a descriptor");
    *last_fd = dup2(aside, next++);
    if (close_range(next, ~0U, 0) < 0)
        return dsec_fail(err, DSEC_OS, errno, "close descriptors");
    return 0;
}

int stage_map_ids(const struct stage *stage, pid_t pid, int *ret_fd, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = text_format("/proc/%d", pid);
    SCOPED_MEMORY char *map = text_format("0 %u %d", stage->request->first_id, POLICY_IDS);
    SCOPED_FD process_fd = open(path, O_PATH | O_CLOEXEC);
    if (file_set(process_fd, "uid_map", map, err) < 0 ||
        file_set(process_fd, "gid_map", map, err) < 0)
        return dsec_wrap(err, "map ids from container.first_id");
    if (ret_fd && (*ret_fd = openat(process_fd, "ns/user", O_RDONLY | O_CLOEXEC)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "open the user namespace");
    return 0;
}

int stage_volunteer(pid_t pid, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = text_format("/proc/%d/oom_score_adj", pid);
    return file_set(AT_FDCWD, path, "1000", err);
}

void stage_report(int reply_fd, const struct dsec_error *failure)
{
    struct dsec_error err;
    const struct launch_reply reply = {.error = failure ? *failure : (struct dsec_error){0}};
    (void)packet_send(reply_fd, &reply, sizeof reply, NULL, 0, &err);
}

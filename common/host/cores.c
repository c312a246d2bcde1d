#include "common/host/cores.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/prctl.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"

int host_own_core(pid_t pid, struct dsec_error *err)
{
    unsigned long scope =
        getpgid(pid) == pid ? PR_SCHED_CORE_SCOPE_PROCESS_GROUP : PR_SCHED_CORE_SCOPE_THREAD_GROUP;
    if (prctl(PR_SCHED_CORE, PR_SCHED_CORE_CREATE, (unsigned long)pid, scope, 0UL) < 0 &&
        errno != EINVAL && errno != ENODEV)
        return dsec_fail(err, DSEC_OS, errno, "give process %d cores of its own", pid);
    return 0;
}

int host_check_cores(const char *subject, struct dsec_error *err)
{
    uint64_t cookie = 0;
    if (prctl(PR_SCHED_CORE, PR_SCHED_CORE_GET, 0UL, 0UL, &cookie) == 0 || errno == ENODEV)
        return 0;
    SCOPED_BUFFER active = {0};
    bool has_siblings =
        file_read(AT_FDCWD, subject, 16, &active, err) == 0 && active.size && *active.data == '1';
    return dsec_fail(err, DSEC_PLATFORM, 0, "the kernel has no core scheduling, %s",
                     has_siblings ? "so qos=\"latency\" shares its cores' threads with others"
                                  : "which this host needs only if its cores get a second thread");
}

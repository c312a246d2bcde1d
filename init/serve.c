#include "init/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/cleanup.h"
#include "init/child.h"
#include "init/confine.h"
#include "init/refusals.h"
#include "init/state.h"

#define HEAP_BLOCK_BYTES_MAX (128 << 10)

/* Opened now, since the workload may delete them. */
static int open_fixtures(struct init *init, struct dsec_error *err)
{
    /* Whichever of the standard descriptors are closed get this too. */
    do
        init->null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    while (init->null_fd >= 0 && init->null_fd <= STDERR_FILENO);
    if (init->null_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open /dev/null");
    init->proc_fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return init->proc_fd < 0 ? dsec_fail(err, DSEC_OS, errno, "open /proc") : 0;
}

static int start(struct init *init, struct dsec_error *err)
{
    int refusals_fd = -1;
    if (open_fixtures(init, err) < 0 || loop_open(&init->loop, err) < 0 ||
        child_watch(init, err) < 0 || confine_init(&init->settings, &refusals_fd, err) < 0)
        return dsec_error_code(err);
    fd_release(&init->settings.ready_fd);
    rlim_t open_files = init->settings.open_files.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files, open_files});
    (void)prctl(PR_SET_NAME, INIT_PROGRAM);
    (void)umask(022);
    /* Fixed, so that a large request's memory goes back to the kernel. */
    (void)mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_BYTES_MAX);
    if (refusals_fd >= 0)
        refusals_watch(init, refusals_fd);
    connection_listen(init);
    return 0;
}

int serve(const struct settings *settings, struct dsec_error *err)
{
    struct init init = {.settings = *settings};
    if (start(&init, err) < 0)
        return dsec_error_code(err);
    for (;;) {
        loop_step(&init.loop, init.oom.running > 0 || init.oom.limit_was_hit);
        oom_tick(&init.oom, &init.settings, loop_now_us(&init.loop));
    }
}

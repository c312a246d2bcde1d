/* Core scheduling, which keeps strangers off the other hardware threads of a busy core. */
#pragma once

#include <sys/types.h>

#include "common/base/error.h"

/* The process, the group that it leads if any, and their future children share a core only with
 * each other. Does nothing where the kernel lacks the means, or the cores have one thread each. */
int host_own_core(pid_t pid, struct dsec_error *err);
/* A row of host_checks. The subject is the file that says whether cores have several threads. */
int host_check_cores(const char *subject, struct dsec_error *err);

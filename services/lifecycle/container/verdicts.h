/* A seccomp program from a table of verdicts by system call number.
 *
 * It searches runs of like numbers, where libseccomp compares each number, and so is a fraction of
 * the size. The kernel compiles a filter anew for every sandbox, in a time that follows its size.
 */
#pragma once

#include <stdint.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

enum { VERDICTS_COUNT = 1024 };
#define VERDICT_GO_ON UINT32_MAX /* The instructions that follow decide. */

/* Appends struct sock_filter. The last verdict is also that of higher numbers and of other
 * architectures. Fails if the table has too many runs. */
int verdicts_compile(uint32_t architecture, const uint32_t verdicts[VERDICTS_COUNT],
                     struct buffer *into, struct dsec_error *err);

/* What an answer says of a job, an episode or a sandbox, as JSON. */
#pragma once

#include "common/base/buffer.h"
#include "sdk/c/target.h"

/* Appends an object about the innermost part that both the target and the answer have. */
void description_write(struct buffer *text, const struct target *target,
                       const Dsec__V1__Answer *answer);

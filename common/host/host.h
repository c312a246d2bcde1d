/* Whether this host can be a node. The checks block, and may load kernel modules. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/error.h"

struct host_check {
    const char *name;
    bool required; /* Else a node runs without it, and lacks something. */
    /* Fails with the cause. */
    int (*run)(const char *subject, struct dsec_error *err);
    const char *subject;
    const char *cure;
};

/* Ends with a row of zeros. */
extern const struct host_check host_checks[];

/* A name without a slash is looked for in PATH. The caller frees the path. */
int host_find_program(const char *name, char **ret_path, struct dsec_error *err);

/* On a node whose container.disk_limits is `disk_limits`. */
bool host_check_is_required(const struct host_check *check, bool disk_limits);

/* Fails with the cause and the cure of the first required check that does not pass. */
int host_require(bool disk_limits, struct dsec_error *err);

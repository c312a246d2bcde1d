/* The node's devices, from specs of the Container Device Interface in JSON. */
#pragma once

#include "common/base/error.h"
#include "common/model/devices.h"

struct cdi;

struct cdi *cdi_new(void);
/* Accepts NULL. */
void cdi_free(struct cdi *cdi);

/* Adds a spec's devices, or none of them. A name that is there already is replaced. */
int cdi_add(struct cdi *cdi, const void *text, size_t size, struct dsec_error *err);
/* Blocks. Adds the specs of these folders, with spaces between, and logs those that are no good.
 * A shared library is also mounted under the names of the host's links to it. */
void cdi_add_folders(struct cdi *cdi, const char *folders);

/* Valid until the next spec is added. The holders are the caller's to count. */
struct devices cdi_devices(const struct cdi *cdi);

/* What a sandbox with these devices needs. The caller frees the array, and borrows the strings. */
const char **cdi_variables(const struct cdi *cdi, char *const *names, size_t count,
                           size_t *ret_count);
/* As backend_spec.binds. */
const char **cdi_binds(const struct cdi *cdi, char *const *names, size_t count, size_t *ret_count);

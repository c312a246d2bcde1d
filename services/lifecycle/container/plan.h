/* A request to the spawner, as it is put together. All of it blocks. */
#pragma once

#include "services/lifecycle/container/container.h"

enum { PLAN_INHERITED_MAX = 16, PLAN_NUMBER_BYTES = 24 };

struct plan {
    struct backend_box *box;
    int folder_fd;
    struct packet_fds fds;
    const char *init_arguments[2 * PLAN_INHERITED_MAX + 6];
    char numbers[PLAN_INHERITED_MAX + 1][PLAN_NUMBER_BYTES];
    char capabilities[PLAN_NUMBER_BYTES];
    struct launch_request request;
};

void plan_clear(struct plan *plan);
#define SCOPED_PLAN __attribute__((cleanup(plan_clear))) struct plan

/* Makes the box's folder, cgroups and volume, all without limits, chooses its ids, and adds init's
 * descriptors. Of the spec it reads `program`, `best_effort` and `has_network`. Clear the plan even
 * on failure. */
int plan_begin(struct plan *plan, struct backend_box *box, const struct backend_spec *spec,
               bool direct, struct dsec_error *err);

/* Raises `count`, a member of the request, by one for each. */
int plan_add_texts(struct plan *plan, const char *const *texts, size_t text_count, uint32_t *count,
                   struct dsec_error *err);
/* They end with NULL. */
int plan_add_arguments(struct plan *plan, const char *const *arguments, struct dsec_error *err);

/* Limits the box's volume, and adds the mounts of struct root_plan. */
int plan_take_mounts(struct backend_box *box, const struct backend_spec *spec,
                     struct packet_fds *into, struct dsec_error *err);

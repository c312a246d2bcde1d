/* A stage is the child of the spawner that starts one sandbox. */
#pragma once

#include "common/keeper/packet.h"
#include "services/lifecycle/backend.h"
#include "services/lifecycle/container/launch.h"

/* In the bare root, beside /proc, /sys, /dev and ROOT_FOLDER. */
#define BARE_DEVICES "devices" /* The host's /dev. */
#define BARE_EMPTY "empty"     /* Masks the folders of all sandboxes. */

/* A request, taken apart. It points into the request and its descriptors. */
struct stage {
    const struct launch_request *request;
    int reply_fd;
    const int *entry_fds, *inherited_fds, *mount_fds;
    char *protect[BACKEND_MAX_PROTECTED_PATHS];
    char *binds[2 * BACKEND_MAX_BINDS];
    char *arguments[LAUNCH_MAX_ARGUMENTS + 1];
};

int stage_parse(struct launch_request *request, size_t size, const struct packet_fds *fds,
                struct stage *ret, struct dsec_error *err);

/* Leaves /dev/null as 0 and 1, then the inherited descriptors, then `last_fd`,
 * and no others for the next exec. It keeps `last_fd` valid. */
int stage_arrange_fds(const struct stage *stage, int *last_fd, struct dsec_error *err);

/* Gives the user namespace of a child its ids. `ret_fd`, unless NULL, gets the namespace. */
int stage_map_ids(const struct stage *stage, pid_t pid, int *ret_fd, struct dsec_error *err);

/* The host's OOM killer takes this process and its descendants before any service. */
int stage_volunteer(pid_t pid, struct dsec_error *err);

void stage_report(int reply_fd, const struct dsec_error *failure);

/* Both return once the stage is forked, and it replies. */
int direct_start(const struct stage *stage, struct dsec_error *err);
/* The runtime gets a copy of this mount namespace. */
int runtime_start(const struct stage *stage, int host_view_fd, struct dsec_error *err);

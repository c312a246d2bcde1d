/* Lifecycle's end of dsec-spawner. */
#pragma once

#include "common/keeper/packet.h"
#include "services/lifecycle/container/hierarchy.h"
#include "services/lifecycle/container/launch.h"

struct launcher;

/* Starts the spawner. Borrows both arguments. */
int launcher_new(const char *state, const struct hierarchies *hierarchies, struct launcher **ret,
                 struct dsec_error *err);
/* Ends the spawner, and no sandbox. Accepts NULL. */
void launcher_free(struct launcher *launcher);

/* Blocks until init runs. Safe on many threads; replaces a spawner that died. `fds` are all of the
 * request's but the first. Only a direct request sets the results, and may do so on failure too. */
int launcher_launch(struct launcher *launcher, const struct launch_request *request,
                    const struct packet_fds *fds, pid_t *ret_pid, int *ret_pid_fd,
                    struct dsec_error *err);

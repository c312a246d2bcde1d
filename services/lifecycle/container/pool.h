/*
 * Where sandboxes write: a btrfs subvolume with a quota for each, or plain folders if
 * container.disk_limits is off.
 *
 * A loop device loses writes that the host's disk has no room for, long after write(2) returned.
 * So the backing of all that btrfs has allocated, and some headroom, is reserved on the host, and
 * btrfs is kept no larger than the host could still back above its floor of free space.
 *
 * Everything here blocks briefly, and all but pool_tend is safe on many threads at once.
 */
#pragma once

#include "common/config/config.h"

struct pool;

/* `folder` is the backend's own. */
int pool_open(const char *folder, const struct config *config, struct pool **ret,
              struct dsec_error *err);
void pool_free(struct pool *pool);
/* Unmounts the pool and removes its files. No sandbox may be left. */
int pool_remove(const char *folder, struct dsec_error *err);

/* The path of a volume, or of another name in the pool. The caller frees it. */
char *pool_path(const struct pool *pool, const char *name);
int pool_create_volume(const struct pool *pool, const char *name, int *ret_fd,
                       struct dsec_error *err);
int pool_limit_volume(const struct pool *pool, const char *name, uint64_t limit_mb,
                      struct dsec_error *err);
/* Succeeds if it is gone. */
int pool_remove_volume(const struct pool *pool, const char *name, struct dsec_error *err);
uint64_t pool_volume_bytes(const struct pool *pool, const char *name);

/* Reserves and resizes. Call it several times a second. */
void pool_tend(struct pool *pool);
/* As `admit` and `host_fault` of struct backend_ops. */
int pool_admit(struct pool *pool, struct dsec_error *err);
int pool_fault(struct pool *pool, uint64_t window_ms, struct dsec_error *err);

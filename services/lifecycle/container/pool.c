#include "services/lifecycle/container/pool.h"

#include <inttypes.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/lifecycle/container/pool_device.h"

#define IMAGE "/pool.img"
#define MOUNT "/pool"
#define CHUNK_SIZE "256M" /* The least that btrfs can be told to allocate at a time. */

enum {
    STEP_BYTES = 64 << 20,
    DEVICE_ID = 1,
    FAULT_MARGIN_MS = 1000,
};

struct pool {
    char *folder;
    int fd;
    int image_fd; /* -1 without disk limits. */
    int sysfs_fd;
    uint64_t floor_bytes, headroom_bytes;
    uint64_t backed_bytes;
    _Atomic int64_t full_at_ms; /* When it was last seen full, or 0. */
};

DEFINE_CLEANUP(struct pool *, pool_free)

static uint64_t host_free_bytes(const struct pool *pool)
{
    struct statvfs host;
    if (fstatvfs(pool->image_fd >= 0 ? pool->image_fd : pool->fd, &host) < 0)
        return 0;
    return (uint64_t)host.f_bavail * host.f_frsize;
}

static uint64_t spare_bytes(const struct pool *pool)
{
    uint64_t free_bytes = host_free_bytes(pool);
    return free_bytes - MIN(free_bytes, pool->floor_bytes);
}

static struct btrfs_ioctl_dev_info_args device_of(const struct pool *pool)
{
    struct btrfs_ioctl_dev_info_args device = {.devid = DEVICE_ID};
    (void)ioctl(pool->fd, BTRFS_IOC_DEV_INFO, &device);
    return device;
}

/* Whether a write may have been refused for want of room. */
static bool is_full(const struct pool *pool)
{
    if (pool->image_fd < 0)
        return host_free_bytes(pool) < STEP_BYTES;
    struct btrfs_ioctl_dev_info_args device = device_of(pool);
    return device.total_bytes - device.bytes_used < STEP_BYTES;
}

static bool is_broken(const struct pool *pool)
{
    struct statvfs status;
    struct btrfs_ioctl_get_dev_stats errors = {.devid = DEVICE_ID,
                                               .nr_items = BTRFS_DEV_STAT_VALUES_MAX};
    if (pool->image_fd >= 0 && ioctl(pool->fd, BTRFS_IOC_GET_DEV_STATS, &errors) == 0)
        for (size_t i = 0; i < errors.nr_items; i++)
            if (errors.values[i] > 0)
                return true;
    return fstatvfs(pool->fd, &status) < 0 || status.f_flag & ST_RDONLY;
}

/* Btrfs takes the lowest free range of its device, so its allocations stay within the front. */
static void reserve(struct pool *pool, uint64_t allocated_bytes)
{
    uint64_t affordable = pool->backed_bytes + spare_bytes(pool);
    uint64_t needed = MAX(allocated_bytes, POOL_INITIAL_BYTES);
    uint64_t wanted = MAX(MIN(allocated_bytes + pool->headroom_bytes, affordable), needed);
    if (wanted > pool->backed_bytes &&
        fallocate(pool->image_fd, FALLOC_FL_KEEP_SIZE, (off_t)pool->backed_bytes,
                  (off_t)(wanted - pool->backed_bytes)) == 0)
        pool->backed_bytes = wanted;
}

static void resize(const struct pool *pool, const struct btrfs_ioctl_dev_info_args *device)
{
    struct stat image;
    if (fstat(pool->image_fd, &image) < 0)
        return;
    /* A resize commits a transaction, so aim below the ceiling, and leave small gaps alone. */
    uint64_t spare = spare_bytes(pool);
    uint64_t ceiling = MAX(pool->backed_bytes, (uint64_t)image.st_blocks * 512) + spare;
    uint64_t target = MIN(ceiling - spare / 8, (uint64_t)image.st_size) / STEP_BYTES * STEP_BYTES;
    target = MAX(target, MAX(device->bytes_used, POOL_INITIAL_BYTES));
    if (target == device->total_bytes ||
        (device->total_bytes <= ceiling && target < device->total_bytes + spare / 4))
        return;
    struct btrfs_ioctl_vol_args size = {0};
    (void)text_put(size.name, sizeof size.name, "%" PRIu64, target);
    (void)ioctl(pool->fd, BTRFS_IOC_RESIZE, &size);
    /* Smaller chunks mean less reserved on the host. A small pool has them anyway, and refuses. */
    struct dsec_error err;
    (void)file_set(pool->sysfs_fd, "allocation/data/chunk_size", CHUNK_SIZE, &err);
}

void pool_tend(struct pool *pool)
{
    if (is_full(pool))
        pool->full_at_ms = clock_now_ms();
    if (pool->image_fd < 0)
        return;
    struct btrfs_ioctl_dev_info_args device = device_of(pool);
    reserve(pool, device.bytes_used);
    resize(pool, &device);
}

static int check_sound(const struct pool *pool, struct dsec_error *err)
{
    if (is_broken(pool))
        return dsec_fail(err, DSEC_PLATFORM, 0,
                         "the node's disk pool lost writes: free space on its disk, and take the "
                         "node down and up");
    return 0;
}

int pool_admit(struct pool *pool, struct dsec_error *err)
{
    if (spare_bytes(pool) == 0 || is_full(pool))
        return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                         "the node's disk is nearly full: %" PRIu64 " MiB are free, and "
                         "container.disk_floor is %" PRIu64 " MiB",
                         host_free_bytes(pool) >> 20, pool->floor_bytes >> 20);
    return check_sound(pool, err);
}

int pool_fault(struct pool *pool, uint64_t window_ms, struct dsec_error *err)
{
    if (is_full(pool))
        pool->full_at_ms = clock_now_ms();
    int64_t full_at_ms = pool->full_at_ms;
    if (full_at_ms > 0 &&
        (uint64_t)MAX(clock_now_ms() - full_at_ms - FAULT_MARGIN_MS, 0) <= window_ms)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the node ran out of disk");
    return check_sound(pool, err);
}

static int open_sysfs(struct pool *pool, struct dsec_error *err)
{
    struct btrfs_ioctl_fs_info_args info = {0};
    if (ioctl(pool->fd, BTRFS_IOC_FS_INFO, &info) < 0)
        return dsec_fail(err, DSEC_OS, errno, "identify the disk pool");
    char id[2 * BTRFS_FSID_SIZE + 1];
    text_hex(info.fsid, BTRFS_FSID_SIZE, id);
    SCOPED_MEMORY char *path =
        text_format("/sys/fs/btrfs/%.8s-%.4s-%.4s-%.4s-%s", id, id + 8, id + 12, id + 16, id + 20);
    pool->sysfs_fd = open(path, O_PATH | O_CLOEXEC);
    return 0;
}

int pool_open(const char *folder, const struct config *config, struct pool **ret,
              struct dsec_error *err)
{
    SCOPED(pool_free) struct pool *pool = memory_new(1, sizeof *pool);
    *pool = (struct pool){
        .folder = text_format("%s" MOUNT, folder),
        .fd = -1,
        .image_fd = -1,
        .sysfs_fd = -1,
        .floor_bytes = config_number(config, "container.disk_floor"),
        .headroom_bytes = config_number(config, "container.disk_headroom"),
    };
    bool limits = config_flag(config, "container.disk_limits");
    SCOPED_MEMORY char *image = text_format("%s" IMAGE, folder);
    if (file_make_folders(AT_FDCWD, pool->folder, 0700, err) < 0 ||
        (limits && pool_device_mount(image, pool->folder, err) < 0))
        return dsec_error_code(err);
    if ((pool->fd = open(pool->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        (limits && (pool->image_fd = open(image, O_RDWR | O_CLOEXEC)) < 0))
        return dsec_fail(err, DSEC_OS, errno, "open the disk pool");
    if (limits && open_sysfs(pool, err) < 0)
        return dsec_error_code(err);
    pool_tend(pool);
    if (limits && pool->backed_bytes == 0)
        log_warning("cannot reserve space for %s: a full disk would break the pool", image);
    *ret = pointer_move(&pool);
    return 0;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    fd_release(&pool->fd);
    fd_release(&pool->image_fd);
    fd_release(&pool->sysfs_fd);
    free(pool->folder);
    free(pool);
}

int pool_remove(const char *folder, struct dsec_error *err)
{
    SCOPED_MEMORY char *mounted = text_format("%s" MOUNT, folder);
    SCOPED_MEMORY char *image = text_format("%s" IMAGE, folder);
    (void)umount2(mounted, MNT_DETACH);
    (void)unlink(image);
    return file_remove_tree(AT_FDCWD, mounted, err);
}

char *pool_path(const struct pool *pool, const char *name)
{
    return text_format("%s/%s", pool->folder, name);
}

static int on_volume(const struct pool *pool, unsigned long request, const char *name)
{
    struct btrfs_ioctl_vol_args volume = {0};
    (void)text_put(volume.name, sizeof volume.name, "%s", name);
    return ioctl(pool->fd, request, &volume);
}

/* 0 if it is no subvolume. */
static uint64_t volume_id(const struct pool *pool, const char *name)
{
    struct btrfs_ioctl_ino_lookup_args lookup = {.objectid = BTRFS_FIRST_FREE_OBJECTID};
    SCOPED_FD fd = openat(pool->fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && ioctl(fd, BTRFS_IOC_INO_LOOKUP, &lookup) == 0 ? lookup.treeid : 0;
}

int pool_create_volume(const struct pool *pool, const char *name, int *ret_fd,
                       struct dsec_error *err)
{
    bool limits = pool->image_fd >= 0;
    if ((limits ? on_volume(pool, BTRFS_IOC_SUBVOL_CREATE, name) : mkdirat(pool->fd, name, 0755)) <
            0 ||
        (*ret_fd = openat(pool->fd, name, O_PATH | O_CLOEXEC)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a volume in the disk pool");
    return 0;
}

int pool_limit_volume(const struct pool *pool, const char *name, uint64_t limit_mb,
                      struct dsec_error *err)
{
    if (pool->image_fd < 0)
        return 0;
    struct btrfs_ioctl_qgroup_limit_args quota = {
        .qgroupid = volume_id(pool, name),
        .lim = {.flags = BTRFS_QGROUP_LIMIT_MAX_RFER, .max_rfer = limit_mb << 20},
    };
    if (quota.qgroupid == 0 || ioctl(pool->fd, BTRFS_IOC_QGROUP_LIMIT, &quota) < 0)
        return dsec_fail(err, DSEC_OS, errno, "set the disk limit");
    return 0;
}

int pool_remove_volume(const struct pool *pool, const char *name, struct dsec_error *err)
{
    if (pool->image_fd < 0)
        return file_remove_tree(pool->fd, name, err);
    struct btrfs_ioctl_qgroup_create_args quota = {.qgroupid = volume_id(pool, name)};
    /* A broken pool goes as a whole, and must not keep a dead sandbox from being confirmed. */
    if (on_volume(pool, BTRFS_IOC_SNAP_DESTROY, name) < 0 && errno != ENOENT && errno != EROFS)
        return dsec_fail(err, DSEC_OS, errno, "remove a volume from the disk pool");
    /* Newer kernels refuse this, and drop the quota themselves once the space is free. */
    if (quota.qgroupid != 0)
        (void)ioctl(pool->fd, BTRFS_IOC_QGROUP_CREATE, &quota);
    return 0;
}

uint64_t pool_volume_bytes(const struct pool *pool, const char *name)
{
    const char *const figures[] = {"referenced", "rsv_data"};
    uint64_t id = pool->image_fd >= 0 ? volume_id(pool, name) : 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(figures) && id != 0; i++) {
        struct dsec_error err;
        SCOPED_BUFFER text = {0};
        SCOPED_MEMORY char *path = text_format("qgroups/0_%" PRIu64 "/%s", id, figures[i]);
        if (file_read(pool->sysfs_fd, path, 64, &text, &err) == 0 && text.data)
            bytes += strtoull((char *)text.data, NULL, 10);
    }
    return bytes;
}

/* The container backend. docs/containers.md explains each key. */
#include "common/config/config.h"

const struct config_key config_keys_container[] = {
    {"container.runtime", CONFIG_TEXT, "runc", 0, 0},
    {"container.cgroup", CONFIG_TEXT, "", 0, 0},
    {"container.first_id", CONFIG_NUMBER, "1073741824", 65536, 1U << 31},
    {"container.id_ranges", CONFIG_NUMBER, "8192", 1, 16384},
    {"container.spares", CONFIG_NUMBER, "8", 0, 1024},
    {"container.disk_limits", CONFIG_FLAG, "true", 0, 0},
    {"container.disk_floor", CONFIG_SIZE, "1G", 0, 0},
    {"container.disk_headroom", CONFIG_SIZE, "512M", 0, 0},
    {"runtimes.*", CONFIG_TEXT, "", 0, 0},
    {0},
};

/* What a node offers. A capacity of 0 is no limit. */
#include "common/config/config.h"

const struct config_key config_keys_lifecycle[] = {
    {"node.address", CONFIG_TEXT, "", 0, 0},
    {"node.sandboxes", CONFIG_NUMBER, "4096", 1, 100000},
    {"node.cpus", CONFIG_NUMBER, "0", 0, 1000000},
    {"node.memory", CONFIG_SIZE, "0", 0, 0},
    {"node.disk", CONFIG_SIZE, "0", 0, 0},
    {"node.memory_floor", CONFIG_SIZE, "0", 0, 0},
    {"node.memory_guess", CONFIG_SIZE, "4M", 0, 0},
    {"node.pause_idle", CONFIG_SECONDS, "10", 0, 0},
    {"node.cdi", CONFIG_TEXT, "/etc/cdi /var/run/cdi", 0, 0},
    {"node.remember", CONFIG_SECONDS, "600", 0, 0},
    {"node.labels", CONFIG_TEXT, "", 0, 0},
    {"node.overflow", CONFIG_FLAG, "false", 0, 0},
    {"node.mirror", CONFIG_TEXT, "", 0, 0},
    {0},
};

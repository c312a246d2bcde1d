#include "services/lifecycle/container/bundle.h"

#include <jansson.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/isolation/policy.h"

static json_t *strings(const char *const *texts)
{
    json_t *array = json_array();
    for (; *texts; texts++)
        (void)json_array_append_new(array, json_string(*texts));
    return array;
}

static json_t *flag_names(const struct policy_flag *table, uint64_t mask)
{
    json_t *array = json_array();
    for (; table->name; table++)
        if (mask & table->bit)
            (void)json_array_append_new(array, json_string(table->name));
    return array;
}

/* The stage has mounted /dev already. */
static json_t *mounts(void)
{
    json_t *array = json_array();
    for (const struct policy_mount *row = policy_mounts; row->target; row++) {
        json_t *options = flag_names(policy_mount_flags, row->flags);
        SCOPED_MEMORY char *data = text_copy(row->data);
        for (char *rest = data, *option; (option = strsep(&rest, ",")) && *option;)
            (void)json_array_append_new(options, json_string(option));
        (void)json_array_append_new(array,
                                    json_pack("{ss ss ss so}", "destination", row->target, "type",
                                              row->type, "source", row->type, "options", options));
    }
    return array;
}

/* Limits are absent, since the cgroups exist already, and so is seccomp: init loads a compiled
 * filter in a fraction of the time that a runtime takes to compile one. */
static json_t *linux_section(uint32_t first_id, const char *cgroup_path)
{
    json_t *namespaces = json_array();
    for (const struct policy_flag *row = policy_namespaces; row->name; row++)
        (void)json_array_append_new(namespaces, json_pack("{ss}", "type", row->name));
    json_t *sysctls = json_object();
    for (const struct policy_pair *row = policy_sysctls; row->name; row++)
        (void)json_object_set_new(sysctls, row->name, json_string(row->value));
    json_auto_t *ids = json_pack("[{si sI si}]", "containerID", 0, "hostID", (json_int_t)first_id,
                                 "size", POLICY_IDS);
    return json_pack("{so so sO sO ss ss so so}", "namespaces", namespaces, "sysctl", sysctls,
                     "uidMappings", ids, "gidMappings", ids, "cgroupsPath", cgroup_path,
                     "rootfsPropagation", "rprivate", "maskedPaths", strings(policy_masked_paths),
                     "readonlyPaths", strings(policy_read_only_paths));
}

static json_t *process_section(const char *const *arguments)
{
    json_auto_t *capabilities = flag_names(policy_capabilities, UINT64_MAX);
    /* With HOME set, the runtime does not read the image's /etc/passwd to find one. */
    return json_pack("{so ss s[s] s{si si} s{sO sO sO}}", "args", strings(arguments), "cwd", "/",
                     "env", "HOME=/", "user", "uid", 0, "gid", 0, "capabilities", "bounding",
                     capabilities, "permitted", capabilities, "effective", capabilities);
}

/* The runtime's device cgroup would refuse them. It guards nothing, since no node can be made. */
static void add_binds(json_t *config, const char *const *binds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SCOPED_MEMORY char *source = text_format(LAUNCH_BINDS "/%zu", i);
        (void)json_array_append_new(json_object_get(config, "mounts"),
                                    json_pack("{ss ss ss s[s]}", "destination", binds[2 * i + 1],
                                              "type", "bind", "source", source, "options", "bind"));
    }
    if (count > 0)
        (void)json_object_set_new(
            json_object_get(config, "linux"), "resources",
            json_pack("{s[{sb ss}]}", "devices", "allow", 1, "access", "rwm"));
}

int bundle_write(int folder_fd, const struct launch_request *request, const char *const *binds,
                 const char *const *arguments, const char *cgroup_path, struct dsec_error *err)
{
    json_auto_t *config =
        json_pack("{ss ss s{ss} so so so}", "ociVersion", "1.0.2", "hostname", POLICY_HOSTNAME,
                  "root", "path", LAUNCH_ROOT, "process", process_section(arguments), "mounts",
                  mounts(), "linux", linux_section(request->first_id, cgroup_path));
    add_binds(config, binds, request->bind_count);
    SCOPED_MEMORY char *text = config ? json_dumps(config, JSON_COMPACT) : NULL;
    if (!text)
        return dsec_fail(err, DSEC_PLATFORM, 0, "cannot encode the OCI configuration");
    return file_replace(folder_fd, "config.json", text, strlen(text), 0600, err);
}

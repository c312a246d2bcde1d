#include "services/lifecycle/cdi.h"

#include <dirent.h>
#include <glob.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"

enum { SPEC_BYTES_MAX = 4 << 20, NAME_BYTES_MAX = 200, OWN_NODES_MAX = 256 };

struct cdi {
    Dsec__V1__Device *devices[DEVICES_MAX];
    size_t count;
    /* By name: "env", an array; "binds", from the sandbox's paths to the host's; and "own", an
     * array of the host's device nodes that are not common to the whole spec. */
    json_t *needs;
};

struct cdi *cdi_new(void)
{
    struct cdi *cdi = memory_new(1, sizeof *cdi);
    cdi->needs = json_object();
    return cdi;
}

void cdi_free(struct cdi *cdi)
{
    if (!cdi)
        return;
    for (size_t i = 0; i < cdi->count; i++)
        protobuf_free(cdi->devices[i]);
    json_decref(cdi->needs);
    free(cdi);
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* `host_paths` may be NULL. */
static int add_binds(const json_t *entries, const char *key, json_t *needs, json_t *host_paths,
                     struct dsec_error *err)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *inside = text_at(json_array_get(entries, i), key);
        const char *host = text_at(json_array_get(entries, i), "hostPath");
        host = *host ? host : inside;
        if (*inside != '/' || *host != '/')
            return dsec_fail(err, DSEC_INVALID, 0, "each %s and hostPath must be absolute", key);
        (void)json_object_set_new(json_object_get(needs, "binds"), inside, json_string(host));
        (void)json_array_append_new(host_paths, json_string(host));
    }
    return 0;
}

static int add_edits(const json_t *owner, json_t *needs, json_t *own_nodes, struct dsec_error *err)
{
    const json_t *edits = json_object_get(owner, "containerEdits");
    const json_t *variables = json_object_get(edits, "env");
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *variable = json_string_value(json_array_get(variables, i));
        if (!variable || *variable == '=' || !strchr(variable, '='))
            return dsec_fail(err, DSEC_INVALID, 0, "each entry of env must be NAME=value");
        (void)json_array_append(json_object_get(needs, "env"), json_array_get(variables, i));
    }
    if (add_binds(json_object_get(edits, "deviceNodes"), "path", needs, own_nodes, err) < 0)
        return dsec_error_code(err);
    return add_binds(json_object_get(edits, "mounts"), "containerPath", needs, NULL, err);
}

static int read_device(const json_t *spec, const json_t *device, json_t *into,
                       struct dsec_error *err)
{
    SCOPED_MEMORY char *name = text_format("%s=%s", text_at(spec, "kind"), text_at(device, "name"));
    if (!*text_at(device, "name") || strlen(name) > NAME_BYTES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "a device needs a name, of %d bytes at most",
                         NAME_BYTES_MAX);
    json_auto_t *needs = json_pack("{s[] s{} s[]}", "env", "binds", "own");
    json_t *own = json_object_get(needs, "own");
    if (add_edits(spec, needs, NULL, err) < 0 || add_edits(device, needs, own, err) < 0)
        return dsec_wrap(err, "%s", name);
    if (json_array_size(own) > OWN_NODES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "%s has over %d nodes", name, OWN_NODES_MAX);
    (void)json_object_set(into, name, needs);
    return 0;
}

static void list_devices(struct cdi *cdi)
{
    while (cdi->count > 0)
        protobuf_free(cdi->devices[--cdi->count]);
    const char *name;
    json_t *needs;
    json_object_foreach(cdi->needs, name, needs) {
        const json_t *own = json_object_get(needs, "own");
        char *nodes[OWN_NODES_MAX];
        Dsec__V1__Device device = DSEC__V1__DEVICE__INIT;
        device.name = (char *)name;
        device.nodes = nodes;
        for (; device.n_nodes < json_array_size(own); device.n_nodes++)
            nodes[device.n_nodes] = (char *)json_string_value(json_array_get(own, device.n_nodes));
        cdi->devices[cdi->count++] = protobuf_clone(&device);
    }
}

int cdi_add(struct cdi *cdi, const void *text, size_t size, struct dsec_error *err)
{
    json_error_t fault;
    json_auto_t *spec = json_loadb(size ? text : "", size, 0, &fault);
    if (!spec)
        return dsec_fail(err, DSEC_INVALID, 0, "line %d: %s", fault.line, fault.text);
    const char *version = text_at(spec, "cdiVersion"), *kind = text_at(spec, "kind");
    if (!text_after(version, "0.") && !text_after(version, "1."))
        return dsec_fail(err, DSEC_INVALID, 0, "cdiVersion \"%s\" is not known", version);
    if (!strchr(kind, '/') || strchr(kind, '='))
        return dsec_fail(err, DSEC_INVALID, 0, "kind must be VENDOR/CLASS");
    json_auto_t *all = json_copy(cdi->needs);
    const json_t *devices = json_object_get(spec, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        if (read_device(spec, json_array_get(devices, i), all, err) < 0)
            return dsec_error_code(err);
        if (json_object_size(all) > DEVICES_MAX)
            return dsec_fail(err, DSEC_INVALID, 0, "a node has %d devices at most", DEVICES_MAX);
    }
    (void)json_object_update(cdi->needs, all);
    list_devices(cdi);
    return 0;
}

static int add_file(struct cdi *cdi, const char *path, struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    if (text_equal(strrchr(path, '.'), ".yaml"))
        return dsec_fail(err, DSEC_INVALID, 0, "only specs in JSON are read");
    if (file_read(AT_FDCWD, path, SPEC_BYTES_MAX, &text, err) < 0)
        return dsec_error_code(err);
    return cdi_add(cdi, text.data, text.size, err);
}

/* The names under which the host's folder has this library, such as libcuda.so.1. */
static json_t *find_aliases(const char *path)
{
    json_t *aliases = json_array();
    const char *name = strrchr(path, '/') + 1, *version = strstr(name, ".so.");
    struct stat library, other;
    if (!version || stat(path, &library) < 0 || !S_ISREG(library.st_mode))
        return aliases;
    SCOPED_MEMORY char *stem = text_format("%.*s.so", (int)(version - name), name);
    SCOPED_MEMORY char *folder = text_format("%.*s", (int)(name - path), path);
    DIR *listing = opendir(folder);
    if (!listing)
        return aliases;
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (text_after(entry->d_name, stem) && !text_equal(entry->d_name, name) &&
            fstatat(dirfd(listing), entry->d_name, &other, 0) == 0 &&
            other.st_dev == library.st_dev && other.st_ino == library.st_ino)
            (void)json_array_append_new(aliases, json_string(entry->d_name));
    (void)closedir(listing);
    return aliases;
}

/* A spec mounts libcuda.so.580.1, and has hooks make the links by which programs load it. Those
 * would run ldconfig on the image as the host's root, so mounts stand in for the links. `known`
 * holds the aliases by the host's path, since a spec's devices share their libraries. */
static void add_aliases(json_t *binds, json_t *known)
{
    json_auto_t *more = json_object();
    const char *inside;
    json_t *host;
    json_object_foreach(binds, inside, host) {
        const char *path = json_string_value(host);
        if (!json_object_get(known, path))
            (void)json_object_set_new(known, path, find_aliases(path));
        const json_t *aliases = json_object_get(known, path);
        for (size_t i = 0; i < json_array_size(aliases); i++) {
            SCOPED_MEMORY char *alias =
                text_format("%.*s/%s", (int)(strrchr(inside, '/') - inside), inside,
                            json_string_value(json_array_get(aliases, i)));
            (void)json_object_set(more, alias, host);
        }
    }
    (void)json_object_update_missing(binds, more);
}

void cdi_add_folders(struct cdi *cdi, const char *folders)
{
    SCOPED_MEMORY char *copy = text_copy(folders);
    for (char *rest = copy, *folder; (folder = strsep(&rest, " "));) {
        SCOPED_MEMORY char *pattern = text_format("%s/*.{json,yaml}", folder);
        struct dsec_error err;
        glob_t found;
        if (!*folder || glob(pattern, GLOB_BRACE, NULL, &found) != 0)
            continue;
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (add_file(cdi, found.gl_pathv[i], &err) < 0)
                log_warning("skip the CDI spec %s: %s", found.gl_pathv[i], err.text);
        globfree(&found);
    }
    json_auto_t *known = json_object();
    const char *name;
    json_t *needs;
    json_object_foreach(cdi->needs, name, needs)
        add_aliases(json_object_get(needs, "binds"), known);
}

struct devices cdi_devices(const struct cdi *cdi)
{
    return (struct devices){(Dsec__V1__Device **)cdi->devices, cdi->count};
}

static void append(const char ***list, size_t *count, const char *text)
{
    *list = memory_resize((void *)*list, *count + 1, sizeof **list);
    (*list)[(*count)++] = text;
}

const char **cdi_variables(const struct cdi *cdi, char *const *names, size_t count,
                           size_t *ret_count)
{
    const char **list = NULL;
    *ret_count = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *variables = json_object_get(json_object_get(cdi->needs, names[i]), "env");
        for (size_t j = 0; j < json_array_size(variables); j++)
            append(&list, ret_count, json_string_value(json_array_get(variables, j)));
    }
    return list;
}

const char **cdi_binds(const struct cdi *cdi, char *const *names, size_t count, size_t *ret_count)
{
    const char **list = NULL;
    size_t length = 0;
    json_auto_t *seen = json_object();
    for (size_t i = 0; i < count; i++) {
        json_t *binds = json_object_get(json_object_get(cdi->needs, names[i]), "binds"), *host;
        const char *inside;
        json_object_foreach(binds, inside, host) {
            if (json_object_get(seen, inside))
                continue;
            (void)json_object_set(seen, inside, host);
            append(&list, &length, json_string_value(host));
            append(&list, &length, inside);
        }
    }
    *ret_count = length / 2;
    return list;
}

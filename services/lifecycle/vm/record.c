/* What a later lifecycle, or a clone, needs to know of a machine. */
#include <string.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "services/lifecycle/vm/vm.h"

#define RECORD "record.json"

enum { RECORD_VERSION = 1, RECORD_MAX_BYTES = 1 << 20 };

static json_t *array_of(const char *const *texts, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        (void)json_array_append_new(array, json_string(texts[i]));
    return array;
}

/* Borrows the texts. The caller frees the list. */
static const char **texts_of(const json_t *array)
{
    const char **texts = (const char **)memory_new(json_array_size(array) + 1, sizeof *texts);
    for (size_t i = 0; i < json_array_size(array); i++)
        texts[i] = json_string_value(json_array_get(array, i));
    return texts;
}

static json_t *describe_disk(const struct backend_disk *disk)
{
    return disk->is_present ? json_pack("{sb sb sb}", "has_init", disk->has_init, "uefi",
                                        disk->uefi, "generic_hardware", disk->generic_hardware)
                            : NULL;
}

static struct backend_disk read_disk(const json_t *disk)
{
    return (struct backend_disk){.is_present = disk != NULL,
                                 .has_init = json_is_true(json_object_get(disk, "has_init")),
                                 .uefi = json_is_true(json_object_get(disk, "uefi")),
                                 .generic_hardware =
                                     json_is_true(json_object_get(disk, "generic_hardware"))};
}

json_t *vm_record_of(const struct backend_box *box)
{
    const struct backend_spec *spec = &box->spec;
    return json_pack("{si sb sb si sI sI si so so so sO so*}", "version", RECORD_VERSION, "kvm",
                     box->kvm, "dax", box->dax, "cpu_millis", (int)spec->cpu_millis, "memory_mb",
                     (json_int_t)spec->memory_mb, "disk_mb", (json_int_t)spec->disk_mb, "pids",
                     (int)spec->pids, "layers", array_of(spec->layers, spec->layer_count),
                     "layer_files", array_of(spec->layer_files, spec->layer_count), "protect",
                     array_of(spec->protect, spec->protect_count), "inherited", box->inherited,
                     "disk", describe_disk(&spec->disk));
}

int vm_record_write(const struct backend_box *box, int folder_fd, struct dsec_error *err)
{
    json_auto_t *record = vm_record_of(box);
    SCOPED_MEMORY char *text = json_dumps(record, JSON_COMPACT);
    if (!text)
        return dsec_fail(err, DSEC_PLATFORM, 0, "cannot encode its record");
    return file_replace(folder_fd, RECORD, text, strlen(text), 0600, err);
}

static json_int_t number_in(const json_t *record, const char *key)
{
    return json_integer_value(json_object_get(record, key));
}

int vm_record_read(struct backend_box *box, int folder_fd, struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    if (file_read(folder_fd, RECORD, RECORD_MAX_BYTES, &text, err) < 0)
        return dsec_wrap(err, "it is gone, or its start never finished");
    json_auto_t *record = json_loadb((char *)text.data, text.size, 0, NULL);
    json_t *layers = NULL, *files = NULL, *protect = NULL, *inherited = NULL;
    if (number_in(record, "version") != RECORD_VERSION ||
        json_unpack(record, "{so so so so}", "layers", &layers, "layer_files", &files, "protect",
                    &protect, "inherited", &inherited) < 0 ||
        json_array_size(files) != json_array_size(layers))
        return dsec_fail(err, DSEC_PLATFORM, 0, "its record is damaged, or not of version %d",
                         RECORD_VERSION);
    SCOPED_MEMORY const char **layer_paths = texts_of(layers);
    SCOPED_MEMORY const char **file_paths = texts_of(files);
    SCOPED_MEMORY const char **protected_paths = texts_of(protect);
    const struct backend_spec spec = {.layers = layer_paths,
                                      .layer_files = file_paths,
                                      .layer_count = json_array_size(layers),
                                      .cpu_millis = number_in(record, "cpu_millis"),
                                      .memory_mb = number_in(record, "memory_mb"),
                                      .disk_mb = number_in(record, "disk_mb"),
                                      .pids = number_in(record, "pids"),
                                      .best_effort = box->spec.best_effort,
                                      .latency = box->spec.latency,
                                      .disk = read_disk(json_object_get(record, "disk")),
                                      .protect = protected_paths,
                                      .protect_count = json_array_size(protect)};
    backend_spec_clear(&box->spec);
    box->spec = backend_spec_copy(&spec);
    box->kvm = json_is_true(json_object_get(record, "kvm"));
    box->dax = json_is_true(json_object_get(record, "dax"));
    json_decref(box->inherited);
    box->inherited = json_incref(inherited);
    return 0;
}

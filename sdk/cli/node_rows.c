#include "sdk/cli/node_rows.h"

#include <stdbool.h>

#include "common/base/buffer.h"

/* "3/8", or "3" where there is no limit. */
static json_t *use_of(const json_t *row, const char *used_key, const char *most_key, double unit)
{
    double used = json_number_value(json_object_get(row, used_key)) / unit;
    double most = json_number_value(json_object_get(row, most_key)) / unit;
    return most == 0 ? json_sprintf("%.10g", used) : json_sprintf("%.10g/%.10g", used, most);
}

static json_t *state_of(const json_t *row)
{
    bool cordoned = json_is_true(json_object_get(row, "cordoned"));
    bool closed = json_is_true(json_object_get(row, "closed"));
    return json_sprintf("%s%s%s", json_string_value(json_object_get(row, "state")) ?: "",
                        cordoned ? ",cordoned"
                        : closed ? ",closed"
                                 : "",
                        json_is_true(json_object_get(row, "overflow")) ? ",overflow" : "");
}

static json_t *labels_of(const json_t *row)
{
    const json_t *labels = json_object_get(row, "labels");
    SCOPED_BUFFER text = {0};
    for (size_t i = 0; i < json_array_size(labels); i++)
        buffer_format(&text, "%s%s", i ? "," : "",
                      json_string_value(json_array_get(labels, i)) ?: "");
    return text.size ? json_string((const char *)text.data) : json_null();
}

void node_rows_spell(json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        (void)json_object_update_new(
            row, json_pack("{sososososo}", "state", state_of(row), "labels", labels_of(row),
                           "sandboxes", use_of(row, "sandboxes", "sandboxes_max", 1), "cpus",
                           use_of(row, "reserved_cpu_millis", "cpu_millis", 1000), "memory_mb",
                           use_of(row, "reserved_memory_mb", "memory_mb", 1)));
        if (json_is_number(json_object_get(row, "total_memory_mb")))
            (void)json_object_set_new(row, "available_memory_mb",
                                      use_of(row, "available_memory_mb", "total_memory_mb", 1));
    }
}

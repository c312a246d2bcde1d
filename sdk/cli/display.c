#include "sdk/cli/display.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/memory.h"
#include "common/base/text.h"

enum { COLUMNS_MAX = 16, CELL_MAX_BYTES = 60, FIELD_MAX_BYTES = 400 };

void display_json_lines(const void *data, size_t size)
{
    const char *text = data;
    size_t written = 0;
    for (size_t at = 0, step = 0; at < size; at += step) {
        uint32_t point = text_decode(text + at, size - at, &step);
        if (point == '\n' || (point != TEXT_NO_CHARACTER && !text_is_control(point)))
            continue;
        (void)fwrite(text + written, 1, at - written, stdout);
        printf("\\u%04x", point == TEXT_NO_CHARACTER ? 0xfffd : point);
        written = at + step;
    }
    (void)fwrite(text + written, 1, size - written, stdout);
}

void display_json(const json_t *value)
{
    SCOPED_MEMORY char *text = json_dumps(value, JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    if (text)
        display_json_lines(text, strlen(text)); /* jansson leaves DEL as it is. */
    (void)putchar('\n');
}

char *display_cell(const json_t *value, size_t width_max)
{
    char *text = NULL;
    if (json_is_string(value))
        text = text_copy(json_string_value(value));
    else if (json_is_real(value))
        text = text_format("%g", json_real_value(value));
    else if (value && !json_is_null(value))
        text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
    if (!text || !*text) {
        free(text);
        return text_copy("-");
    }
    text_defuse(text);
    if (strlen(text) > width_max) {
        size_t end = width_max - 3;
        while ((text[end] & 0xc0) == 0x80) /* Not in the middle of a character. */
            end--;
        memcpy(text + end, "...", sizeof "...");
    }
    return text;
}

static size_t width_of(const char *text)
{
    size_t width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

/* Row 0 is the heading. */
static char *cell_at(const json_t *rows, size_t row, const char *key)
{
    if (row > 0)
        return display_cell(json_object_get(json_array_get(rows, row - 1), key), CELL_MAX_BYTES);
    char *heading = text_copy(key);
    for (char *at = heading; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return heading;
}

/* Cuts `names` at its spaces. */
static size_t split_columns(char *names, const char *ret_keys[COLUMNS_MAX])
{
    size_t count = 0;
    for (char *rest = names; rest && count < COLUMNS_MAX;)
        ret_keys[count++] = strsep(&rest, " ");
    return count;
}

void display_table_to(FILE *to, const json_t *rows, const char *columns)
{
    SCOPED_MEMORY char *names = text_copy(columns);
    const char *keys[COLUMNS_MAX];
    size_t widths[COLUMNS_MAX] = {0};
    size_t count = split_columns(names, keys);
    for (size_t row = 0; row <= json_array_size(rows); row++)
        for (size_t i = 0; i < count; i++) {
            SCOPED_MEMORY char *cell = cell_at(rows, row, keys[i]);
            widths[i] = MAX(widths[i], width_of(cell));
        }
    for (size_t row = 0; row <= json_array_size(rows); row++)
        for (size_t i = 0; i < count; i++) {
            SCOPED_MEMORY char *cell = cell_at(rows, row, keys[i]);
            if (i + 1 < count)
                (void)fprintf(to, "%s%*s", cell, (int)(widths[i] - width_of(cell)) + 2, "");
            else
                (void)fprintf(to, "%s\n", cell);
        }
}

void display_table(const json_t *rows, const char *columns)
{
    display_table_to(stdout, rows, columns);
}

void display_fields(const json_t *object)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)object, key, value) {
        SCOPED_MEMORY char *cell = display_cell(value, FIELD_MAX_BYTES);
        if (!text_equal(cell, "-"))
            printf("%-16s %s\n", key, cell);
    }
}

int display_view(const struct invocation *call, const char *view,
                 const struct dsec_list_options *filter, const char *columns,
                 struct dsec_error *err)
{
    struct dsec_list_options options = *(filter ?: DSEC_OPTIONS(list, .job = NULL));
    SCOPED_MEMORY char *names = text_copy(columns);
    const char *keys[COLUMNS_MAX + 1] = {0};
    if (!option_text(call, "json") && split_columns(names, keys) > 0)
        options.columns = keys;
    json_auto_t *rows = NULL;
    if (await_json(dsec_list(call->client, view, &options), NULL, &rows, err) < 0)
        return dsec_error_code(err);
    if (option_text(call, "json"))
        display_json(rows);
    else
        display_table(rows, columns);
    return 0;
}

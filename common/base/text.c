#include "common/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory.h"

char *text_copy(const char *text)
{
    return memory_copy(text, text ? strlen(text) : 0);
}

char *text_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    return text;
}

static bool copy_into(char *buffer, size_t size, const char *text)
{
    if (size == 0)
        return false;
    text = text ? text : "";
    size_t length = strnlen(text, size - 1);
    bool fits = text[length] == '\0';
    memmove(buffer, text, length);
    buffer[length] = '\0';
    return fits;
}

bool text_put(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    /* Most calls only copy, which printf takes ten times as long for. */
    bool fits = strcmp(format, "%s") == 0
                    ? copy_into(buffer, size, va_arg(arguments, const char *))
                    : (size_t)vsnprintf(buffer, size, format, arguments) < size;
    va_end(arguments);
    return fits;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

void text_sort(char **texts, size_t count)
{
    if (count > 0)
        qsort((void *)texts, count, sizeof *texts, compare_texts);
}

bool text_equal(const char *left, const char *right)
{
    return strcmp(left ? left : "", right ? right : "") == 0;
}

bool text_listed(char *const *list, size_t count, const char *text)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(list[i], text))
            return true;
    return false;
}

uint32_t text_decode(const void *data, size_t size, size_t *ret_size)
{
    static const uint32_t lowest[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = data;
    uint32_t point = bytes[0];
    *ret_size = 1;
    if (point < 0x80)
        return point;
    size_t more = 1 + (size_t)(point >= 0xe0) + (size_t)(point >= 0xf0);
    if (point < 0xc0 || point > 0xf4 || size <= more)
        return TEXT_NO_CHARACTER;
    point &= 0x3fU >> more;
    for (size_t i = 1; i <= more; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return TEXT_NO_CHARACTER;
        point = point << 6 | (bytes[i] & 0x3f);
    }
    if (point < lowest[more] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
        return TEXT_NO_CHARACTER;
    *ret_size = 1 + more;
    return point;
}

bool text_is_utf8(const void *data, size_t size)
{
    for (size_t at = 0, step = 0; at < size; at += step)
        if (text_decode((const char *)data + at, size - at, &step) == TEXT_NO_CHARACTER)
            return false;
    return true;
}

bool text_is_control(uint32_t point)
{
    return point < ' ' || (point >= 0x7f && point < 0xa0) || point == 0x61c || point == 0x200e ||
           point == 0x200f || (point >= 0x2028 && point <= 0x202e) ||
           (point >= 0x2066 && point <= 0x2069);
}

static const char *parse_digits(const char *text, uint64_t *ret)
{
    char *end = NULL;
    if (!isdigit((unsigned char)*text))
        return NULL;
    errno = 0;
    *ret = strtoull(text, &end, 10);
    return errno == 0 ? end : NULL;
}

bool text_parse_number(const char *text, uint64_t *ret)
{
    const char *end = parse_digits(text, ret);
    return end && !*end;
}

bool text_parse_size(const char *text, uint64_t *ret_bytes)
{
    static const char units[] = "KMGT";
    const char *end = parse_digits(text, ret_bytes);
    if (!end || !*end)
        return end != NULL;
    const char *unit = strchr(units, toupper((unsigned char)*end++));
    if (!unit || (*end && strcmp(end, "B") != 0 && strcmp(end, "iB") != 0))
        return false;
    return !__builtin_mul_overflow(*ret_bytes, 1ULL << (10 * (unit - units + 1)), ret_bytes);
}

void text_hex(const void *data, size_t size, char *ret_text)
{
    static const char digits[] = "0123456789abcdef";
    const uint8_t *bytes = data;
    for (size_t i = 0; i < size; i++) {
        *ret_text++ = digits[bytes[i] >> 4];
        *ret_text++ = digits[bytes[i] & 15];
    }
    *ret_text = '\0';
}

void text_defuse(char *text)
{
    for (size_t at = 0, step = 0, size = strlen(text); at < size; at += step) {
        uint32_t point = text_decode(text + at, size - at, &step);
        if (point == TEXT_NO_CHARACTER || text_is_control(point))
            memset(text + at, '?', step);
    }
}

#include "common/base/wire.h"

#include <endian.h>
#include <string.h>

#define MEMBER(type, message, offset) (*(type *)((char *)(message) + (offset)))

enum {
    VARINT = PROTOBUF_C_WIRE_TYPE_VARINT,
    FIXED = PROTOBUF_C_WIRE_TYPE_64BIT,
    SIZED = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED,
    DECLINED = 8,
    VARINT_BYTES_MAX = 10,
    SHORT_BYTES_MAX = 2, /* Of a tag or a length. */
    SHORT_MAX = (1 << 7 * SHORT_BYTES_MAX) - 1,
};

/* By type: how it travels, and the size of its member. */
static const struct {
    uint8_t wire_type, bytes;
} forms[] = {
    [PROTOBUF_C_TYPE_INT32] = {VARINT, 4},
    [PROTOBUF_C_TYPE_SINT32] = {DECLINED, 4},
    [PROTOBUF_C_TYPE_SFIXED32] = {DECLINED, 4},
    [PROTOBUF_C_TYPE_INT64] = {VARINT, 8},
    [PROTOBUF_C_TYPE_SINT64] = {DECLINED, 8},
    [PROTOBUF_C_TYPE_SFIXED64] = {FIXED, 8},
    [PROTOBUF_C_TYPE_UINT32] = {VARINT, 4},
    [PROTOBUF_C_TYPE_FIXED32] = {DECLINED, 4},
    [PROTOBUF_C_TYPE_UINT64] = {VARINT, 8},
    [PROTOBUF_C_TYPE_FIXED64] = {FIXED, 8},
    [PROTOBUF_C_TYPE_FLOAT] = {DECLINED, 4},
    [PROTOBUF_C_TYPE_DOUBLE] = {DECLINED, 8},
    [PROTOBUF_C_TYPE_BOOL] = {VARINT, 4},
    [PROTOBUF_C_TYPE_ENUM] = {VARINT, 4},
    [PROTOBUF_C_TYPE_STRING] = {SIZED, sizeof(char *)},
    [PROTOBUF_C_TYPE_BYTES] = {SIZED, sizeof(ProtobufCBinaryData)},
    [PROTOBUF_C_TYPE_MESSAGE] = {SIZED, sizeof(void *)},
};

/* Reading */

struct input {
    const uint8_t *at, *end;
};

static void *take_room(struct wire_room *room, size_t size)
{
    size = (size + sizeof(uint64_t) - 1) & -sizeof(uint64_t);
    if (size > (size_t)(room->end - room->at))
        return NULL;
    room->at += size;
    return room->at - size;
}

static inline bool read_varint(struct input *input, unsigned bytes_max, uint64_t *ret_value)
{
    uint64_t value = 0;
    for (unsigned i = 0; i < bytes_max && input->at < input->end; i++) {
        uint8_t byte = *input->at++;
        value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *ret_value = value;
            return true;
        }
    }
    return false;
}

static inline bool read_span(struct input *input, struct input *ret_span)
{
    uint64_t size = 0;
    if (!read_varint(input, SHORT_BYTES_MAX, &size) || size > (size_t)(input->end - input->at))
        return false;
    *ret_span = (struct input){input->at, input->at + size};
    input->at += size;
    return true;
}

static bool read_number(struct input *input, ProtobufCType type, void *member)
{
    uint64_t value = 0;
    if (forms[type].wire_type == FIXED) {
        if ((size_t)(input->end - input->at) < sizeof value)
            return false;
        memcpy(&value, input->at, sizeof value);
        value = le64toh(value);
        input->at += sizeof value;
    } else if (!read_varint(input, VARINT_BYTES_MAX, &value)) {
        return false;
    }
    if (type == PROTOBUF_C_TYPE_BOOL && value != 1)
        return false;
    if (forms[type].bytes == sizeof value)
        *(uint64_t *)member = value;
    else
        *(uint32_t *)member = (uint32_t)value;
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): no type of message is recursive. */
static bool read_sized(struct wire_room *room, struct input *input,
                       const ProtobufCFieldDescriptor *field, void *member)
{
    struct input span;
    if (!read_span(input, &span))
        return false;
    size_t size = (size_t)(span.end - span.at);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)member = wire_read(room, field->descriptor, span.at, size);
        return *(void **)member != NULL;
    }
    uint8_t *copy = take_room(room, size + 1);
    if (!copy)
        return false;
    memcpy(copy, span.at, size);
    copy[size] = '\0';
    if (field->type == PROTOBUF_C_TYPE_STRING)
        *(uint8_t **)member = copy;
    else
        *(ProtobufCBinaryData *)member = (ProtobufCBinaryData){size, size ? copy : NULL};
    return true;
}

/* `input` is behind the first item's tag. */
static bool read_list(struct wire_room *room, struct input *input, uint64_t tag,
                      const ProtobufCFieldDescriptor *field, void *message)
{
    size_t count = 0;
    struct input ahead = *input;
    for (uint64_t next = tag; next == tag; count++) {
        if (!read_span(&ahead, &(struct input){0}))
            return false;
        if (!read_varint(&ahead, SHORT_BYTES_MAX, &next))
            next = 0;
    }
    size_t size = forms[field->type].bytes;
    char *items = take_room(room, count * size);
    for (size_t i = 0; items && i < count; i++)
        if ((i > 0 && !read_varint(input, SHORT_BYTES_MAX, &tag)) ||
            !read_sized(room, input, field, items + i * size))
            return false;
    MEMBER(size_t, message, field->quantifier_offset) = count;
    MEMBER(char *, message, field->offset) = items;
    return items != NULL;
}

static bool read_field(struct wire_room *room, struct input *input, uint64_t tag,
                       const ProtobufCFieldDescriptor *field, void *message)
{
    unsigned wire_type = forms[field->type].wire_type;
    if (tag >> 3 != field->id || (tag & 7) != wire_type)
        return false;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return wire_type == SIZED && read_list(room, input, tag, field, message);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        if (MEMBER(uint32_t, message, field->quantifier_offset) != 0)
            return false;
        MEMBER(uint32_t, message, field->quantifier_offset) = field->id;
    }
    void *member = (char *)message + field->offset;
    return wire_type == SIZED ? read_sized(room, input, field, member)
                              : read_number(input, field->type, member);
}

void *wire_read(struct wire_room *room, const ProtobufCMessageDescriptor *type, const uint8_t *data,
                size_t size)
{
    ProtobufCMessage *message = take_room(room, type->sizeof_message);
    if (!message)
        return NULL;
    type->message_init(message);
    if (size == 0)
        return message;
    struct input input = {data, data + size};
    for (unsigned next = 0; input.at < input.end; next++) {
        uint64_t tag = 0;
        if (!read_varint(&input, SHORT_BYTES_MAX, &tag))
            return NULL;
        while (next < type->n_fields && type->fields[next].id < tag >> 3)
            next++;
        if (next == type->n_fields || !read_field(room, &input, tag, &type->fields[next], message))
            return NULL;
    }
    return message;
}

/* Writing */

static inline void write_varint(struct wire_room *room, uint64_t value)
{
    uint8_t *at = room->at;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)value | 0x80;
    *at++ = (uint8_t)value;
    room->at = at;
}

static bool write_span(struct wire_room *room, const void *data, size_t size)
{
    write_varint(room, size);
    if (size > (size_t)(room->end - room->at))
        return false;
    if (size > 0)
        memcpy(room->at, data, size);
    room->at += size;
    return true;
}

/* It leaves one byte for the length, and moves the message if that needs two. */
static bool write_nested(struct wire_room *room, const ProtobufCMessage *message)
{
    uint8_t *length = room->at++;
    if (!wire_write(room, message))
        return false;
    size_t size = (size_t)(room->at - length - 1);
    if (size > SHORT_MAX || room->at == room->end)
        return false;
    if (size >= 0x80) {
        memmove(length + 2, length + 1, size);
        room->at++;
    }
    write_varint(&(struct wire_room){length, room->end}, size);
    return true;
}

static bool write_value(struct wire_room *room, const ProtobufCFieldDescriptor *field,
                        const void *member)
{
    unsigned wire_type = forms[field->type].wire_type;
    if (wire_type == DECLINED || room->end - room->at < 2 * (ptrdiff_t)VARINT_BYTES_MAX)
        return false;
    write_varint(room, (uint64_t)field->id << 3 | wire_type);
    const ProtobufCBinaryData *bytes = member;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return *(void *const *)member && write_nested(room, *(void *const *)member);
    case PROTOBUF_C_TYPE_STRING:
        return *(char *const *)member &&
               write_span(room, *(char *const *)member, strlen(*(char *const *)member));
    case PROTOBUF_C_TYPE_BYTES:
        return write_span(room, bytes->data, bytes->len);
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
        room->at = mempcpy(room->at, &(uint64_t){htole64(*(const uint64_t *)member)}, 8);
        return true;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        write_varint(room, *(const uint64_t *)member);
        return true;
    case PROTOBUF_C_TYPE_UINT32:
        write_varint(room, *(const uint32_t *)member);
        return true;
    case PROTOBUF_C_TYPE_BOOL:
        write_varint(room, *(const protobuf_c_boolean *)member != 0);
        return true;
    default:
        write_varint(room, (uint64_t)(int64_t) * (const int32_t *)member);
        return true;
    }
}

static bool write_list(struct wire_room *room, const ProtobufCFieldDescriptor *field,
                       const ProtobufCMessage *message)
{
    size_t count = MEMBER(const size_t, message, field->quantifier_offset);
    const char *items = MEMBER(char *const, message, field->offset);
    for (size_t i = 0; i < count; i++)
        if (forms[field->type].wire_type != SIZED ||
            !write_value(room, field, items + i * forms[field->type].bytes))
            return false;
    return true;
}

static bool is_absent(const ProtobufCFieldDescriptor *field, const ProtobufCMessage *message)
{
    bool in_oneof = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    if (in_oneof && MEMBER(const uint32_t, message, field->quantifier_offset) != field->id)
        return true;
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const char *value = MEMBER(char *const, message, field->offset);
        return !value || value == field->default_value ||
               (field->type == PROTOBUF_C_TYPE_STRING && !in_oneof && !*value);
    }
    if (field->type == PROTOBUF_C_TYPE_BYTES)
        return !in_oneof && MEMBER(const ProtobufCBinaryData, message, field->offset).len == 0;
    return !in_oneof && memcmp((const char *)message + field->offset, &(uint64_t){0},
                               forms[field->type].bytes == 8 ? 8 : 4) == 0;
}

bool wire_write(struct wire_room *room, const ProtobufCMessage *message)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        bool is_done = field->label == PROTOBUF_C_LABEL_REPEATED
                           ? write_list(room, field, message)
                           : is_absent(field, message) ||
                                 write_value(room, field, (const char *)message + field->offset);
        if (!is_done)
            return false;
    }
    return message->n_unknown_fields == 0;
}
/* NOLINTEND(misc-no-recursion) */

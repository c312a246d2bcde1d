#include "common/base/protobuf.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/wire.h"

enum { SMALL_MESSAGE_BYTES = 2048 };

ProtobufCBinaryData protobuf_pack(const void *message)
{
    uint8_t small[SMALL_MESSAGE_BYTES];
    struct wire_room room = {small, small + sizeof small};
    if (wire_write(&room, message)) {
        size_t size = (size_t)(room.at - small);
        return (ProtobufCBinaryData){.len = size, .data = memory_copy(small, size)};
    }
    uint8_t *data = memory_resize(NULL, protobuf_c_message_get_packed_size(message), 1);
    return (ProtobufCBinaryData){.len = protobuf_c_message_pack(message, data), .data = data};
}

void *protobuf_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
    return protobuf_c_message_unpack(type, NULL, size, data);
}

void protobuf_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

/* Arenas */

struct protobuf_spill {
    struct protobuf_spill *prev, *next;
    max_align_t room[];
};

static void *arena_allocate(void *context, size_t size)
{
    struct protobuf_arena *arena = context;
    if (size <= sizeof arena->room - arena->used) {
        void *memory = arena->room + arena->used;
        arena->used += (size + sizeof(uint64_t) - 1) & -sizeof(uint64_t);
        return memory;
    }
    struct protobuf_spill *spill = malloc(sizeof *spill + size);
    if (!spill)
        return NULL;
    DL_APPEND(arena->spills, spill);
    return spill->room;
}

/* A message can make protobuf-c allocate and free far more than it ever holds. */
static void arena_free(void *context, void *memory)
{
    struct protobuf_arena *arena = context;
    if ((uintptr_t)memory - (uintptr_t)arena->room <= sizeof arena->room)
        return;
    struct protobuf_spill *spill = (struct protobuf_spill *)memory - 1;
    DL_DELETE(arena->spills, spill);
    free(spill);
}

void *protobuf_unpack_in(struct protobuf_arena *arena, const ProtobufCMessageDescriptor *type,
                         const void *data, size_t size)
{
    struct wire_room room = {arena->room + arena->used, arena->room + sizeof arena->room};
    void *message = wire_read(&room, type, data, size);
    if (message) {
        arena->used = (size_t)(room.at - arena->room);
        return message;
    }
    ProtobufCAllocator allocator = {arena_allocate, arena_free, arena};
    return protobuf_c_message_unpack(type, &allocator, size, data);
}

void protobuf_arena_release(struct protobuf_arena *arena)
{
    for (struct protobuf_spill *spill = arena->spills, *next; spill; spill = next) {
        next = spill->next;
        free(spill);
    }
}

/* Clones, by the descriptor. A clone is what packing and unpacking would give. */

#define MEMBER(type, message, offset) (*(type *)((char *)(message) + (offset)))

size_t protobuf_value_bytes(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

/* NOLINTBEGIN(misc-no-recursion): no type of message is recursive. */
static void copy_value(const ProtobufCFieldDescriptor *field, void *to, const void *from)
{
    if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *text = *(char *const *)from ?: "";
        *(char **)to = memory_copy(text, strlen(text));
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)to = protobuf_clone(*(void *const *)from);
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData *bytes = from;
        *(ProtobufCBinaryData *)to = (ProtobufCBinaryData){
            bytes->len, bytes->len ? memory_copy(bytes->data, bytes->len) : NULL};
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)to = *(const protobuf_c_boolean *)from != 0;
    } else if (protobuf_value_bytes(field->type) == sizeof(uint64_t)) {
        memcpy(to, from, sizeof(uint64_t));
    } else {
        memcpy(to, from, sizeof(uint32_t));
    }
}

static void copy_list(const ProtobufCFieldDescriptor *field, void *clone, const void *message)
{
    size_t count = MEMBER(const size_t, message, field->quantifier_offset);
    if (count == 0)
        return;
    size_t size = protobuf_value_bytes(field->type);
    const char *from = MEMBER(char *const, message, field->offset);
    char *to = memory_resize(NULL, count, size);
    for (size_t i = 0; i < count; i++)
        copy_value(field, to + i * size, from + i * size);
    MEMBER(size_t, clone, field->quantifier_offset) = count;
    MEMBER(char *, clone, field->offset) = to;
}

static void copy_single(const ProtobufCFieldDescriptor *field, void *clone, const void *message)
{
    bool in_oneof = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    if (in_oneof && MEMBER(const uint32_t, message, field->quantifier_offset) != field->id)
        return;
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const char *value = MEMBER(char *const, message, field->offset);
        if (!value || value == field->default_value ||
            (field->type == PROTOBUF_C_TYPE_STRING && !in_oneof && !*value))
            return;
    }
    if (in_oneof)
        MEMBER(uint32_t, clone, field->quantifier_offset) = field->id;
    copy_value(field, (char *)clone + field->offset, (const char *)message + field->offset);
}

void *protobuf_clone(const void *message)
{
    const ProtobufCMessage *original = message;
    if (!original)
        return NULL;
    const ProtobufCMessageDescriptor *type = original->descriptor;
    ProtobufCMessage *clone = memory_resize(NULL, 1, type->sizeof_message);
    protobuf_c_message_init(type, clone);
    for (unsigned i = 0; i < type->n_fields; i++) {
        if (type->fields[i].label == PROTOBUF_C_LABEL_REPEATED)
            copy_list(&type->fields[i], clone, message);
        else
            copy_single(&type->fields[i], clone, message);
    }
    clone->n_unknown_fields = original->n_unknown_fields;
    if (clone->n_unknown_fields > 0)
        clone->unknown_fields = memory_copy(
            original->unknown_fields, clone->n_unknown_fields * sizeof *clone->unknown_fields);
    for (unsigned i = 0; i < clone->n_unknown_fields; i++)
        clone->unknown_fields[i].data =
            memory_copy(original->unknown_fields[i].data, original->unknown_fields[i].len);
    return clone;
}
/* NOLINTEND(misc-no-recursion) */

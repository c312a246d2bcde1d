#include "common/base/protobuf.h"

#include <stdlib.h>
#include <utlist.h>

#include "common/base/memory.h"

ProtobufCBinaryData protobuf_pack(const void *message)
{
    uint8_t *data = memory_resize(NULL, protobuf_c_message_get_packed_size(message), 1);
    return (ProtobufCBinaryData){.len = protobuf_c_message_pack(message, data), .data = data};
}

void *protobuf_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
    return protobuf_c_message_unpack(type, NULL, size, data);
}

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

void *protobuf_clone(const void *message)
{
    if (!message)
        return NULL;
    ProtobufCBinaryData bytes = protobuf_pack(message);
    void *clone =
        protobuf_unpack(((const ProtobufCMessage *)message)->descriptor, bytes.data, bytes.len);
    free(bytes.data);
    if (!clone) /* What was just packed fails to unpack only for want of memory. */
        abort();
    return clone;
}

void protobuf_free(void *message)
{
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

/* Conveniences over protobuf-c. A `message` is a pointer to any generated struct. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>

/* The caller frees `data`. */
ProtobufCBinaryData protobuf_pack(const void *message);
/* NULL if the bytes are no such message. */
void *protobuf_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
/* A deep copy, to be freed like an unpacked message. NULL gives NULL. */
void *protobuf_clone(const void *message);
/* For unpacked and cloned messages. Accepts NULL. */
void protobuf_free(void *message);

static inline void protobuf_release(void *owner)
{
    protobuf_free(*(void **)owner);
}

#define SCOPED_MESSAGE __attribute__((cleanup(protobuf_release)))

enum { PROTOBUF_ARENA_BYTES = 8192 };

/* Room on the stack for messages that are only looked at, which spares a malloc() for each of their
 * strings. What does not fit goes to the heap. Declare one with SCOPED_ARENA(name). */
struct protobuf_arena {
    size_t used;
    struct protobuf_spill *spills;
    _Alignas(max_align_t) uint8_t room[PROTOBUF_ARENA_BYTES];
};

/* As protobuf_unpack(), but the message and all its parts are the arena's. */
void *protobuf_unpack_in(struct protobuf_arena *arena, const ProtobufCMessageDescriptor *type,
                         const void *data, size_t size);
void protobuf_arena_release(struct protobuf_arena *arena);

#define SCOPED_ARENA(name)                                                                         \
    __attribute__((cleanup(protobuf_arena_release))) struct protobuf_arena name;                   \
    (name).used = 0, (name).spills = NULL

/* The size of one element of a repeated field. */
size_t protobuf_value_bytes(ProtobufCType type);

/* Whatever the shortcuts take, they read and write exactly as protobuf-c does. */
#include "common/base/wire.h"

#include <assert.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "dsec/v1/events.pb-c.h"
#include "dsec/v1/heartbeats.pb-c.h"
#include "dsec/v1/orders.pb-c.h"
#include "dsec/v1/requests.pb-c.h"
#include "dsec/v1/steps.pb-c.h"

static void assert_packs_to(const void *message, const uint8_t *bytes, size_t size)
{
    assert(protobuf_c_message_get_packed_size(message) == size);
    SCOPED_MEMORY uint8_t *packed = memory_new(size, 1);
    assert(protobuf_c_message_pack(message, packed) == size && memcmp(packed, bytes, size) == 0);
}

static void compare(const ProtobufCMessageDescriptor *type, const uint8_t *data, size_t size,
                    size_t room_bytes)
{
    SCOPED_MESSAGE ProtobufCMessage *theirs = protobuf_c_message_unpack(type, NULL, size, data);
    SCOPED_MEMORY uint8_t *memory = memory_new(room_bytes, 1);
    void *ours = wire_read(&(struct wire_room){memory, memory + room_bytes}, type, data, size);
    assert(theirs || !ours);
    if (!theirs)
        return;
    SCOPED_MEMORY uint8_t *packed = memory_new(protobuf_c_message_get_packed_size(theirs), 1);
    size_t packed_size = protobuf_c_message_pack(theirs, packed);
    if (ours)
        assert_packs_to(ours, packed, packed_size);
    struct wire_room room = {memory, memory + room_bytes};
    if (wire_write(&room, theirs))
        assert_packs_to(theirs, memory, (size_t)(room.at - memory));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const ProtobufCMessageDescriptor *const types[] = {
        &dsec__v1__event__descriptor, &dsec__v1__request__descriptor, &dsec__v1__order__descriptor,
        &dsec__v1__step__descriptor, &dsec__v1__node_beat__descriptor};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        compare(types[i], data, size, PROTOBUF_ARENA_BYTES);
        compare(types[i], data, size, size);
    }
    return 0;
}

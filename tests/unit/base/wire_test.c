#include "common/base/wire.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "dsec/v1/events.pb-c.h"

enum { ROOM_BYTES = 4096, LONG_BYTES = 300 };

#define BYTES(text) (const uint8_t *)(text), sizeof(text) - 1

/* At every size of room, each shortcut declines or agrees with protobuf-c. The largest is taken. */
static void assert_same_as_library(const ProtobufCMessage *message)
{
    uint8_t theirs[ROOM_BYTES];
    uint8_t again[ROOM_BYTES];
    size_t size = protobuf_c_message_pack(message, theirs);
    for (size_t room_bytes = 0; room_bytes <= ROOM_BYTES; room_bytes++) {
        uint8_t *memory = memory_new(room_bytes, 1);
        struct wire_room room = {memory, memory + room_bytes};
        bool is_written = wire_write(&room, message);
        if (is_written) {
            assert_int_equal(room.at - memory, size);
            assert_memory_equal(memory, theirs, size);
        }
        room.at = memory;
        const ProtobufCMessage *read = wire_read(&room, message->descriptor, theirs, size);
        if (read) {
            assert_int_equal(protobuf_c_message_pack(read, again), size);
            assert_memory_equal(again, theirs, size);
        }
        assert_true(room_bytes < ROOM_BYTES || (is_written && read));
        free(memory);
    }
}

static void a_plain_message_is_read_and_written_as_by_the_library(UNUSED void **state)
{
    char long_text[LONG_BYTES] = "";
    memset(long_text, 'x', sizeof long_text - 1);
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = long_text;
    spec.user = NULL;
    spec.env = (char *[]){"A=b", "", "C=d"};
    spec.n_env = 3;
    spec.start = 7;
    spec.memory_mb = UINT32_MAX;
    spec.ttl_ms = UINT64_MAX;
    Dsec__V1__Layer layer = DSEC__V1__LAYER__INIT;
    Dsec__V1__Plan plan = DSEC__V1__PLAN__INIT;
    plan.spec = &spec;
    plan.layers = (Dsec__V1__Layer *[]){&layer, &layer};
    plan.n_layers = 2;
    Dsec__V1__SandboxCreated created = DSEC__V1__SANDBOX_CREATED__INIT;
    created.plan = &plan;
    created.fingerprint = UINT64_C(0x0102030405060708);
    created.deadline_ms = -1;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    assert_same_as_library(&event.base);
    event.body_case = DSEC__V1__EVENT__BODY_CREATE;
    assert_same_as_library(&event.base);
    event.create = &created;
    assert_same_as_library(&event.base);

    Dsec__V1__EpisodeEnded ended = DSEC__V1__EPISODE_ENDED__INIT;
    ended.info = (ProtobufCBinaryData){3, (uint8_t *)"a\0b"};
    assert_same_as_library(&ended.base);
    Dsec__V1__JobEnded job = DSEC__V1__JOB_ENDED__INIT;
    job.reason = (Dsec__V1__EndReason)-2;
    assert_same_as_library(&job.base);
}

static void any_other_is_left_to_the_library(UNUSED void **state)
{
    static const struct {
        const uint8_t *data;
        size_t size;
        bool is_valid;
    } cases[] = {
        {BYTES("\x10\x05\x08\x01"), true},         /* Out of order. */
        {BYTES("\x08\x02\x08\x01"), true},         /* A field twice. */
        {BYTES("\x08\x01\x40\x01"), true},         /* An unknown one. */
        {BYTES("\xfa\x01\x00\x82\x02\x00"), true}, /* Two of a oneof. */
        {BYTES("\x08"), false},
        {BYTES("\x00\x00"), false},
        {BYTES("\x0a\x00"), false},
        {BYTES("\x1a\x03\x0a\x05\x61"), false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED_ARENA(arena);
        struct wire_room room = {arena.room, arena.room + sizeof arena.room};
        const ProtobufCMessageDescriptor *type = &dsec__v1__event__descriptor;
        assert_null(wire_read(&room, type, cases[i].data, cases[i].size));
        const void *event = protobuf_unpack_in(&arena, type, cases[i].data, cases[i].size);
        assert_int_equal(event != NULL, cases[i].is_valid);
    }
}

static void an_unknown_field_survives_packing(UNUSED void **state)
{
    SCOPED_ARENA(arena);
    ProtobufCBinaryData packed = protobuf_pack(
        protobuf_unpack_in(&arena, &dsec__v1__event__descriptor, BYTES("\x08\x01\x40\x01")));
    assert_int_equal(packed.len, 4);
    assert_memory_equal(packed.data, "\x08\x01\x40\x01", 4);
    free(packed.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_message_is_read_and_written_as_by_the_library),
        cmocka_unit_test(any_other_is_left_to_the_library),
        cmocka_unit_test(an_unknown_field_survives_packing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

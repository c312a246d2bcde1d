/* What keeps the cost of an event low while there are many. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/agenda.h"
#include "common/model/outlet.h"
#include "common/model/stored.h"

static void an_arena_takes_a_message_of_any_size(UNUSED void **state)
{
    /* Each is a plan with one variable. protobuf-c merges them, freeing as it goes. */
    static const uint8_t piece[] = {0x0a, 0x05, 0x4a, 0x03, 'A', '=', 'b'};
    for (size_t count = 1; count <= 4096; count *= 4) {
        SCOPED_MEMORY uint8_t *bytes = memory_new(count, sizeof piece);
        for (size_t i = 0; i < count; i++)
            memcpy(bytes + i * sizeof piece, piece, sizeof piece);
        SCOPED_ARENA(arena);
        const Dsec__V1__Plan *plan =
            protobuf_unpack_in(&arena, &dsec__v1__plan__descriptor, bytes, count * sizeof piece);
        assert_int_equal(plan->spec->n_env, count);
        for (size_t i = 0; i < count; i++)
            assert_string_equal(plan->spec->env[i], "A=b");
        assert_null(protobuf_unpack_in(&arena, &dsec__v1__plan__descriptor, bytes,
                                       count * sizeof piece - 1));
    }
}

static void a_clone_is_what_packing_and_unpacking_gives(UNUSED void **state)
{
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = "python";
    spec.user = NULL;
    spec.env = (char *[]){"A=b", ""};
    spec.n_env = 2;
    spec.start = 7;
    spec.ttl_ms = UINT64_MAX;
    spec.base.unknown_fields =
        &(ProtobufCMessageUnknownField){999, PROTOBUF_C_WIRE_TYPE_VARINT, 1, (uint8_t[]){5}};
    spec.base.n_unknown_fields = 1;
    Dsec__V1__Plan plan = DSEC__V1__PLAN__INIT;
    plan.spec = &spec;
    plan.layers = (Dsec__V1__Layer *[]){&(Dsec__V1__Layer)DSEC__V1__LAYER__INIT};
    plan.n_layers = 1;
    Dsec__V1__SandboxCreated created = DSEC__V1__SANDBOX_CREATED__INIT;
    created.plan = &plan;
    Dsec__V1__EpisodeEnded ended = DSEC__V1__EPISODE_ENDED__INIT;
    ended.info = (ProtobufCBinaryData){3, (uint8_t *)"a\0b"};
    Dsec__V1__Event events[] = {DSEC__V1__EVENT__INIT, DSEC__V1__EVENT__INIT,
                                DSEC__V1__EVENT__INIT};
    SET_BODY(events[0], EVENT, CREATE, create, &created);
    SET_BODY(events[1], EVENT, EPISODE_ENDED, episode_ended, &ended);
    SET_BODY(events[2], EVENT, PLACED, placed, NULL);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        SCOPED_MESSAGE Dsec__V1__Event *clone = protobuf_clone(&events[i]);
        ProtobufCBinaryData ours = protobuf_pack(clone), theirs = protobuf_pack(&events[i]);
        assert_int_equal(ours.len, theirs.len);
        assert_memory_equal(ours.data, theirs.data, ours.len);
        assert_int_equal(clone->body_case, i < 2 ? events[i].body_case : 0);
        free(ours.data);
        free(theirs.data);
    }
    SCOPED_MESSAGE Dsec__V1__Plan *clone = protobuf_clone(&plan);
    assert_string_equal(clone->spec->user, "");
    assert_string_equal(clone->spec->env[1], "");
    assert_string_equal(clone->layers[0]->digest, "");
    assert_int_equal(clone->spec->start, 1);
    assert_ptr_not_equal(clone->spec->image, spec.image);
}

struct sender {
    int64_t now_ms;
    size_t sent;
};

static int64_t send_order(void *context, struct agenda_item *item)
{
    struct sender *sender = context;
    sender->sent += agenda_should_send(item, 1, 0, sender->now_ms);
    return item->retry_at_ms;
}

static size_t sent_at(struct agenda *agenda, int64_t now_ms)
{
    struct sender sender = {.now_ms = now_ms};
    agenda_wake_due(agenda, now_ms);
    agenda_run(agenda, send_order, &sender);
    return sender.sent;
}

static void a_backlog_puts_off_repeats(UNUSED void **state)
{
    static const struct {
        size_t count;
        int64_t repeat_ms;
    } cases[] = {{1, 2000}, {3999, 2000}, {8000, 4000}, {80000, AGENDA_RETRY_MS_MAX}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct agenda agenda = {0};
        for (size_t number = 0; number < cases[i].count; number++) {
            char id[MODEL_ID_SIZE];
            text_put(id, sizeof id, "s-%zu", number);
            agenda_wake(&agenda, id);
        }
        assert_int_equal(sent_at(&agenda, 0), cases[i].count);
        assert_int_equal(sent_at(&agenda, cases[i].repeat_ms - 1), 0);
        assert_int_equal(sent_at(&agenda, cases[i].repeat_ms), cases[i].count);
        agenda_clear(&agenda);
    }
}

static void a_new_item_is_due_before_an_old_one(UNUSED void **state)
{
    struct agenda agenda = {0};
    agenda_wake(&agenda, "old");
    assert_int_equal(sent_at(&agenda, 0) + sent_at(&agenda, 2000) + sent_at(&agenda, 2001), 2);
    agenda_wake(&agenda, "new");
    assert_int_equal(sent_at(&agenda, 2500), 1);
    assert_int_equal(sent_at(&agenda, 4500), 1);
    assert_int_equal(sent_at(&agenda, 6000), 1);
    agenda_clear(&agenda);
}

static void a_cache_lists_the_first_layers_once_each(UNUSED void **state)
{
    assert_int_equal(stored_key("sha256:0123456789abcdefff"), 0x0123456789abcdef);
    struct stored_cache cache;
    stored_cache_init(&cache);
    char digests[STORED_CACHED_MAX + 1][17];
    for (size_t i = 0; i < COUNT_OF(digests); i++) {
        text_put(digests[i], sizeof digests[i], "%016zx", i * 0x9e3779b97f4a7c15);
        stored_cache_add(&cache, digests[i]);
        stored_cache_add(&cache, digests[i]);
    }
    for (size_t i = 0; i < COUNT_OF(digests); i++)
        assert_int_equal(stored_has(&cache.message, digests[i]), i < STORED_CACHED_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_arena_takes_a_message_of_any_size),
        cmocka_unit_test(a_clone_is_what_packing_and_unpacking_gives),
        cmocka_unit_test(a_backlog_puts_off_repeats),
        cmocka_unit_test(a_new_item_is_due_before_an_old_one),
        cmocka_unit_test(a_cache_lists_the_first_layers_once_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

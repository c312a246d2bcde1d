/* Runs the programs that verdicts_compile makes, on every number. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "services/lifecycle/container/verdicts.h"

enum { OURS = 7, X32_BIT = 0x40000000, TABLES = 200, RUNS_MAX = 240 };

static uint32_t judge(const struct buffer *program, uint32_t architecture, uint32_t number)
{
    const struct sock_filter *code = (const struct sock_filter *)program->data;
    size_t length = program->size / sizeof *code;
    size_t at = 0;
    for (uint32_t held = 0; at < length; at++) {
        const struct sock_filter step = code[at];
        if (step.code == (BPF_RET | BPF_K))
            return step.k;
        if (step.code == (BPF_LD | BPF_W | BPF_ABS))
            held = step.k == offsetof(struct seccomp_data, arch) ? architecture : number;
        else if (step.code == (BPF_JMP | BPF_JEQ | BPF_K))
            at += held == step.k ? step.jt : step.jf;
        else if (step.code == (BPF_JMP | BPF_JGE | BPF_K))
            at += held >= step.k ? step.jt : step.jf;
        else
            fail_msg("instruction %zu is unknown", at);
    }
    assert_int_equal(at, length);
    return VERDICT_GO_ON;
}

static void each_number_gets_its_verdict(UNUSED void **state)
{
    const uint32_t kinds[] = {SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO | 1, SECCOMP_RET_ERRNO | 2,
                              SECCOMP_RET_USER_NOTIF, VERDICT_GO_ON};
    struct rng rng = {1};
    for (int table = 0; table < TABLES; table++) {
        uint32_t verdicts[VERDICTS_COUNT];
        uint32_t kind = kinds[table % COUNT_OF(kinds)];
        for (size_t i = 0, runs = 1; i < VERDICTS_COUNT; i++) {
            if (rng_below(&rng, TABLES * 2) < (uint64_t)table && runs++ < RUNS_MAX)
                kind = kinds[rng_below(&rng, COUNT_OF(kinds))];
            verdicts[i] = kind;
        }
        struct dsec_error err;
        SCOPED_BUFFER program = {0};
        assert_int_equal(verdicts_compile(OURS, verdicts, &program, &err), 0);
        for (uint32_t i = 0; i < VERDICTS_COUNT; i++) {
            assert_int_equal(judge(&program, OURS, i), verdicts[i]);
            assert_int_equal(judge(&program, OURS, i | X32_BIT), kind);
            assert_int_equal(judge(&program, OURS + 1, i), kind);
        }
    }
}

static void a_table_beyond_a_jumps_reach_is_refused(UNUSED void **state)
{
    uint32_t verdicts[VERDICTS_COUNT];
    for (size_t i = 0; i < VERDICTS_COUNT; i++)
        verdicts[i] = i % 2;
    struct dsec_error err;
    SCOPED_BUFFER program = {0};
    assert_int_equal(verdicts_compile(OURS, verdicts, &program, &err), DSEC_PLATFORM);
    assert_int_equal(program.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_number_gets_its_verdict),
        cmocka_unit_test(a_table_beyond_a_jumps_reach_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "services/lifecycle/container/verdicts.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))

enum {
    PROGRAM_MAX = UINT8_MAX, /* A conditional jump reaches no further. */
    HEAD_COUNT = 3,
};

/* The head, a search tree with a test for all runs but one, and a return for each verdict. */
struct program {
    const uint32_t *verdicts;
    uint32_t run_starts[VERDICTS_COUNT], returns[VERDICTS_COUNT];
    size_t run_count, return_count, length;
    struct sock_filter code[PROGRAM_MAX];
};

static size_t find_return(const struct program *program, uint32_t verdict)
{
    size_t i = 0;
    while (i < program->return_count && program->returns[i] != verdict)
        i++;
    return i; /* VERDICT_GO_ON has none, and so leads past the last. */
}

static size_t place_of_return(const struct program *program, uint32_t verdict)
{
    return HEAD_COUNT + program->run_count - 1 + find_return(program, verdict);
}

/* Returns the place where the search among these runs begins. */
// NOLINTNEXTLINE(misc-no-recursion): each level halves the runs.
static size_t add_search(struct program *program, size_t first, size_t end)
{
    if (end - first == 1)
        return place_of_return(program, program->verdicts[program->run_starts[first]]);
    size_t middle = (first + end) / 2;
    size_t at = program->length++;
    size_t below = add_search(program, first, middle);
    size_t above = add_search(program, middle, end);
    program->code[at] = (struct sock_filter)BPF_JUMP(
        BPF_JMP | BPF_JGE | BPF_K, program->run_starts[middle], above - at - 1, below - at - 1);
    return at;
}

int verdicts_compile(uint32_t architecture, const uint32_t verdicts[VERDICTS_COUNT],
                     struct buffer *into, struct dsec_error *err)
{
    struct program program = {.verdicts = verdicts, .length = HEAD_COUNT};
    for (uint32_t i = 0; i < VERDICTS_COUNT; i++) {
        if (i == 0 || verdicts[i] != verdicts[i - 1])
            program.run_starts[program.run_count++] = i;
        if (verdicts[i] != VERDICT_GO_ON &&
            find_return(&program, verdicts[i]) == program.return_count)
            program.returns[program.return_count++] = verdicts[i];
    }
    if (place_of_return(&program, VERDICT_GO_ON) > PROGRAM_MAX)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the seccomp filter has %zu runs of numbers",
                         program.run_count);
    size_t foreign = place_of_return(&program, verdicts[VERDICTS_COUNT - 1]);
    program.code[0] = (struct sock_filter)LOAD(arch);
    program.code[1] =
        (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, architecture, 0, foreign - 2);
    program.code[2] = (struct sock_filter)LOAD(nr);
    (void)add_search(&program, 0, program.run_count);
    for (size_t i = 0; i < program.return_count; i++)
        program.code[program.length++] =
            (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, program.returns[i]);
    buffer_append(into, program.code, program.length * sizeof *program.code);
    return 0;
}

/* Background processes. A process handle is a stream of output, which attaches at the first read
 * and again, from where it was, whenever the connection breaks. */
#include <string.h>
#include <sys/param.h>

#include "common/base/digest.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/model/worker.h"
#include "sdk/c/command.h"
#include "sdk/c/file.h"
#include "sdk/c/node.h"
#include "sdk/c/options.h"
#include "sdk/c/process_list.h"
#include "sdk/c/stream.h"
#include "sdk/c/worker.h"

enum { ID_DIGITS = 16, SIGNAL_MAX = 64, CHANGES_BYTES_MAX = 1024 * 1024 };

struct dsec_process {
    struct dsec_stream stream;
    const char *id;
    uint64_t offsets[2]; /* Of stdout and stderr: what has been queued. */
    struct rpc_stream *attached;
    bool paused;
};

/* The state of a call that yields a process. */
struct finding {
    const char *id;
    uint64_t offsets[2];
    struct dsec_bytes input;
    const char *input_step;
};

static void on_attempt(struct dsec_call *pump, void *request)
{
    const struct dsec_process *process = pump->state;
    Dsec__V1__ProcessAttach *attach = ((Dsec__V1__SandboxCall *)request)->request->attach;
    attach->stdout_offset = process->offsets[0];
    attach->stderr_offset = process->offsets[1];
}

static void on_stream(struct dsec_call *pump, struct rpc_stream *stream)
{
    struct dsec_process *process = pump->state;
    process->attached = stream;
    process->paused = false;
}

static bool on_message(struct dsec_call *pump, const void *message)
{
    struct dsec_process *process = pump->state;
    const Dsec__V1__Chunk *chunk = ((const Dsec__V1__SandboxReply *)message)->chunk;
    if (!chunk || chunk->data.len == 0)
        return chunk != NULL;
    process->offsets[chunk->from_stderr ? 1 : 0] = chunk->offset + chunk->data.len;
    if (stream_push(&process->stream, chunk->from_stderr ? DSEC_STDERR : DSEC_STDOUT, chunk->offset,
                    chunk->data.data, chunk->data.len)) {
        process->paused = true;
        rpc_pause(process->attached);
    }
    return true;
}

static void push_rest(struct dsec_process *process, enum dsec_channel channel,
                      struct dsec_bytes tail, uint64_t total)
{
    uint64_t unread = total - MIN(total, process->offsets[channel == DSEC_STDERR]);
    size_t size = MIN(unread, tail.size);
    if (size > 0)
        (void)stream_push(&process->stream, channel, total - size, tail.data + tail.size - size,
                          size);
}

static void result_recalled(struct dsec_call *pump, struct dsec_call *child)
{
    push_rest(pump->state, DSEC_STDOUT, child->result.out, child->result.out_total);
    push_rest(pump->state, DSEC_STDERR, child->result.err, child->result.err_total);
    call_adopt(pump, child);
}

/* A worker ends with its command, whose recorded result then has the rest of the output. */
static void detached(struct dsec_call *pump, struct dsec_call *child)
{
    const struct dsec_process *process = pump->state;
    if (child->error->code != DSEC_OK && text_equal(process->id, WORKER_PROCESS))
        call_then(pump, dsec_worker_wait((struct dsec_sandbox *)pump->target), result_recalled);
    else
        call_adopt(pump, child);
}

static void resume(struct dsec_call *pump)
{
    static const struct flow flow = {
        .on_attempt = on_attempt, .on_stream = on_stream, .on_message = on_message};
    struct dsec_process *process = pump->state;
    if (process->paused) {
        process->paused = false;
        rpc_resume(process->attached);
    }
    if (pump->child)
        return;
    Dsec__V1__ProcessAttach body = DSEC__V1__PROCESS_ATTACH__INIT;
    body.process = (char *)process->id;
    INIT_REQUEST(request, ATTACH, attach, &body);
    call_try(pump, node_stream(pump->target, &request, NULL, &flow, pump), detached);
}

static void await_reader(UNUSED struct dsec_call *pump)
{
}

static void yield_process(struct dsec_call *call)
{
    static const struct stream_operations operations = {.resume = resume};
    static const struct call_kind kind = {sizeof(struct dsec_process), await_reader, stream_stop,
                                          stream_destroy};
    const struct finding *finding = call->state;
    struct dsec_call *pump = call_new(call->target, &kind);
    struct dsec_process *process = pump->state;
    stream_init(pump, &operations);
    process->id = call_own(pump, text_copy(finding->id));
    memcpy(process->offsets, finding->offsets, sizeof process->offsets);
    call_submit(pump);
    call_yield(call, HANDLE_PROCESS, process);
    call_succeed(call);
}

static struct dsec_call *send_input(struct target *sandbox, const char *id, struct dsec_bytes data,
                                    bool close, const char *step)
{
    Dsec__V1__ProcessInput body = DSEC__V1__PROCESS_INPUT__INIT;
    body.process = (char *)id;
    body.data = (ProtobufCBinaryData){data.size, (uint8_t *)data.data};
    body.close = close;
    INIT_REQUEST(request, INPUT, input, &body);
    return node_request(sandbox, &request, step);
}

static void fed(struct dsec_call *call, struct dsec_call *child)
{
    /* A process may end without reading its input. */
    if (child->error->code == DSEC_OK || child->error->os_errno == EPIPE)
        yield_process(call);
    else
        call_adopt(call, child);
}

static void spawned(struct dsec_call *call, struct dsec_call *child)
{
    const struct finding *finding = call->state;
    const Dsec__V1__InitReply *reply = ((Dsec__V1__SandboxReply *)child->message)->reply;
    call->result.replayed = child->result.replayed;
    process_describe(call, reply ? reply->process : NULL);
    if (finding->input.size > 0)
        call_try(call,
                 send_input(call->target, finding->id, finding->input, true, finding->input_step),
                 fed);
    else
        yield_process(call);
}

/* The id is among a step's arguments, so the same key must give the same id. */
static char *make_id(const char *step)
{
    char digits[DIGEST_TEXT_BYTES];
    if (step)
        digest_of(step, strlen(step), digits);
    else
        random_hex(digits, sizeof digits);
    return text_format("p-%.*s", ID_DIGITS, digits + DIGEST_PREFIX_BYTES);
}

static const struct call_kind finding_kind = {.state_size = sizeof(struct finding)};

struct dsec_call *dsec_spawn(struct dsec_sandbox *sandbox, const struct dsec_run_options *options)
{
    struct dsec_run_options ours;
    struct dsec_error err;
    if (command_import(&ours, options, &err) < 0)
        return call_refused(&err);
    if (ours.shell || !ours.rows != !ours.columns)
        return call_invalid(ours.shell ? "a spawned process cannot run in a shell"
                                       : "a terminal needs both rows and columns");
    struct dsec_call *call = call_new(target_of(sandbox), &finding_kind);
    struct finding *finding = call->state;
    finding->id = call_own(call, make_id(ours.step));
    finding->input = call_keep(call, ours.input, ours.input_size);
    if (ours.step)
        finding->input_step = call_own(call, text_format("stdin of %s", finding->id));

    SCOPED_MESSAGE Dsec__V1__CommandSpec *spec = command_spec(&ours);
    Dsec__V1__TerminalSize terminal = DSEC__V1__TERMINAL_SIZE__INIT;
    terminal.rows = (uint32_t)ours.rows;
    terminal.columns = (uint32_t)ours.columns;
    Dsec__V1__CommandSpawn body = DSEC__V1__COMMAND_SPAWN__INIT;
    body.process = (char *)finding->id;
    body.command = spec;
    body.timeout_ms = options_ms(ours.timeout_ms, 0, 0);
    body.max_output_bytes = (uint64_t)ours.max_output;
    body.terminal = ours.rows ? &terminal : NULL;
    body.paced = ours.paced != 0;
    body.patience_ms = options_ms(ours.patience_ms, 0, 0);
    body.no_input = ours.no_input && ours.input_size == 0;
    INIT_REQUEST(request, SPAWN, spawn, &body);
    return call_submit_then(call, node_request(call->target, &request, ours.step), spawned);
}

struct dsec_call *dsec_file_watch(struct dsec_sandbox *sandbox, const char *path,
                                  const struct dsec_file_options *options)
{
    struct dsec_file_options ours;
    struct dsec_error err;
    if (file_import(&ours, options, path, &err) < 0 ||
        options_time("patience", ours.patience_ms, &err) < 0)
        return call_refused(&err);
    struct dsec_call *call = call_new(target_of(sandbox), &finding_kind);
    struct finding *finding = call->state;
    finding->id = call_own(call, make_id(ours.step));
    Dsec__V1__CommandSpec spec = DSEC__V1__COMMAND_SPEC__INIT;
    spec.user = (char *)ours.user;
    Dsec__V1__FileWatch watch = DSEC__V1__FILE_WATCH__INIT;
    watch.path = bytes_of(path);
    watch.recursive = ours.recursive != 0;
    Dsec__V1__CommandSpawn body = DSEC__V1__COMMAND_SPAWN__INIT;
    body.process = (char *)finding->id;
    body.command = &spec;
    body.watch = &watch;
    body.max_output_bytes = CHANGES_BYTES_MAX;
    body.paced = body.no_input = true;
    body.patience_ms = options_ms(ours.patience_ms, 0, 0);
    FILE_REQUEST(SPAWN, spawn);
    return call_submit_then(call, node_request(call->target, &request, ours.step), spawned);
}

static void attach_if_listed(struct dsec_call *call, struct dsec_call *child)
{
    struct finding *finding = call->state;
    const Dsec__V1__ProcessInfo *info = process_find(child, finding->id);
    if (!info) {
        call_fail(call, DSEC_NOT_FOUND, "sandbox %s has no process %s", call->target->sandbox_id,
                  finding->id);
        return;
    }
    finding->id = call_own(call, text_copy(info->process));
    process_describe(call, info);
    if (finding->offsets[0] == DSEC_UNREAD)
        finding->offsets[0] = info->stdout_sent_bytes;
    if (finding->offsets[1] == DSEC_UNREAD)
        finding->offsets[1] = info->stderr_sent_bytes;
    yield_process(call);
}

struct dsec_call *dsec_process_attach(struct dsec_sandbox *sandbox, const char *id,
                                      uint64_t out_offset, uint64_t err_offset)
{
    struct dsec_call *call = call_new(target_of(sandbox), &finding_kind);
    *(struct finding *)call->state =
        (struct finding){.id = call_own(call, text_copy(id)), .offsets = {out_offset, err_offset}};
    return call_submit_then(call, process_list(call->target), attach_if_listed);
}

struct dsec_call *process_of_worker(struct target *worker)
{
    static const struct call_kind kind = {.state_size = sizeof(struct finding),
                                          .start = yield_process};
    struct dsec_call *call = call_new(worker, &kind);
    ((struct finding *)call->state)->id = WORKER_PROCESS;
    return call_submit(call);
}

static struct target *sandbox_of(const struct dsec_process *process)
{
    return process ? process->stream.pump->target : NULL;
}

const char *dsec_process_id(const struct dsec_process *process)
{
    return process ? process->id : "";
}

void dsec_process_free(struct dsec_process *process)
{
    dsec_stream_free((struct dsec_stream *)process);
}

struct dsec_call *dsec_process_read(struct dsec_process *process)
{
    return dsec_stream_read((struct dsec_stream *)process);
}

struct dsec_call *dsec_process_take(struct dsec_process *process)
{
    return process_take(sandbox_of(process), dsec_process_id(process));
}

struct dsec_call *dsec_process_write(struct dsec_process *process, const void *data, size_t size,
                                     const struct dsec_step_options *options)
{
    struct dsec_step_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0)
        return call_refused(&err);
    return send_input(sandbox_of(process), dsec_process_id(process),
                      (struct dsec_bytes){data, size}, size == 0, ours.step);
}

struct dsec_call *dsec_process_signal(struct dsec_process *process, int signal,
                                      const struct dsec_step_options *options)
{
    struct dsec_step_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0)
        return call_refused(&err);
    if (signal < 1 || signal > SIGNAL_MAX)
        return call_invalid("%d is no signal", signal);
    Dsec__V1__ProcessSignal body = DSEC__V1__PROCESS_SIGNAL__INIT;
    body.process = (char *)dsec_process_id(process);
    body.signal = signal;
    INIT_REQUEST(request, SIGNAL, signal, &body);
    return node_request(sandbox_of(process), &request, ours.step);
}

struct dsec_call *dsec_process_resize(struct dsec_process *process, int rows, int columns)
{
    if (rows < 1 || columns < 1 || rows > TERMINAL_CELLS_MAX || columns > TERMINAL_CELLS_MAX)
        return call_invalid("a terminal cannot have %d rows and %d columns", rows, columns);
    Dsec__V1__TerminalSize size = DSEC__V1__TERMINAL_SIZE__INIT;
    size.rows = (uint32_t)rows;
    size.columns = (uint32_t)columns;
    Dsec__V1__ProcessResize body = DSEC__V1__PROCESS_RESIZE__INIT;
    body.process = (char *)dsec_process_id(process);
    body.size = &size;
    INIT_REQUEST(request, RESIZE, resize, &body);
    return node_request(sandbox_of(process), &request, NULL);
}

struct dsec_call *dsec_process_wait(struct dsec_process *process)
{
    Dsec__V1__ProcessWait body = DSEC__V1__PROCESS_WAIT__INIT;
    body.process = (char *)dsec_process_id(process);
    INIT_REQUEST(request, WAIT, wait, &body);
    return node_request(sandbox_of(process), &request, NULL);
}

#include "sdk/c/stream.h"

#include <string.h>
#include <utlist.h>

#include "common/base/memory.h"

enum { QUEUED_BYTES_MAX = 1024 * 1024, PIECE_COST_BYTES = 64 };

struct piece {
    enum dsec_channel channel;
    uint64_t offset;
    size_t size;
    struct piece *prev, *next;
    char data[];
};

/* The state of a read or a write. */
struct use {
    struct dsec_stream *stream;
    struct dsec_bytes data;
};

struct dsec_stream *stream_init(struct dsec_call *pump, const struct stream_operations *operations)
{
    struct dsec_stream *stream = pump->state;
    atomic_init(&stream->users, 1);
    stream->pump = pump;
    stream->operations = operations;
    return stream;
}

void dsec_stream_free(struct dsec_stream *stream)
{
    if (stream && atomic_fetch_sub(&stream->users, 1) == 1)
        dsec_call_free(stream->pump);
}

static void serve_reader(struct dsec_stream *stream)
{
    struct dsec_call *reader = stream->reader;
    struct piece *piece = stream->pieces;
    /* One whose owner has just cancelled it would take the piece with it. */
    if (!reader || reader->cancel_wanted)
        return;
    if (piece) {
        DL_DELETE(stream->pieces, piece);
        stream->queued_bytes -= piece->size + PIECE_COST_BYTES;
        call_own(reader, piece);
        reader->result.data = (struct dsec_bytes){piece->data, piece->size};
        reader->result.channel = piece->channel;
        reader->result.offset = piece->offset;
        call_succeed(reader);
    } else if (stream->ended) {
        call_succeed(reader);
    } else if (stream->pump->over) {
        reader->result.outcome = stream->pump->result.outcome; /* A literal. */
        reader->result.exit_code = stream->pump->result.exit_code;
        reader->result.signal = stream->pump->result.signal;
        call_end_like(reader, stream->pump);
    }
}

bool stream_push(struct dsec_stream *stream, enum dsec_channel channel, uint64_t offset,
                 const void *data, size_t size)
{
    if (size > 0) {
        struct piece *piece = memory_resize(NULL, 1, sizeof *piece + size + 1);
        *piece = (struct piece){.channel = channel, .offset = offset, .size = size};
        memcpy(piece->data, data, size);
        piece->data[size] = '\0';
        DL_APPEND(stream->pieces, piece);
        stream->queued_bytes += size + PIECE_COST_BYTES;
        serve_reader(stream);
    }
    return stream->queued_bytes >= QUEUED_BYTES_MAX;
}

void stream_end(struct dsec_stream *stream)
{
    stream->ended = true;
    serve_reader(stream);
}

void stream_drained(struct dsec_stream *stream)
{
    if (stream->writer)
        call_end_like(stream->writer, stream->pump);
}

void stream_stop(struct dsec_call *pump)
{
    serve_reader(pump->state);
    stream_drained(pump->state);
}

void stream_destroy(struct dsec_call *pump)
{
    struct dsec_stream *stream = pump->state;
    while (stream->pieces) {
        SCOPED_MEMORY struct piece *piece = stream->pieces;
        stream->pieces = piece->next;
    }
}

static bool take_turn(struct dsec_call *call, struct dsec_call **slot, const char *what)
{
    if (*slot && (*slot)->cancel_wanted)
        call_fail(*slot, DSEC_CANCELLED, "the call was cancelled");
    if (*slot) {
        call_fail(call, DSEC_CONFLICT, "another %s of this stream is running", what);
        return false;
    }
    *slot = call;
    return true;
}

static void start_reading(struct dsec_call *call)
{
    struct dsec_stream *stream = ((struct use *)call->state)->stream;
    if (!take_turn(call, &stream->reader, "read"))
        return;
    serve_reader(stream);
    if (!stream->pump->over && stream->queued_bytes < QUEUED_BYTES_MAX / 2)
        stream->operations->resume(stream->pump);
}

static void start_writing(struct dsec_call *call)
{
    const struct use *use = call->state;
    struct dsec_stream *stream = use->stream;
    struct dsec_call *pump = stream->pump;
    if (!stream->operations->write)
        call_fail(call, DSEC_INVALID, "this stream can only be read");
    else if (pump->over && pump->error->code == DSEC_OK && use->data.size > 0)
        call_fail_with(call, &(struct dsec_error){DSEC_FILE, EPIPE, "the stream has ended"});
    else if (take_turn(call, &stream->writer, "write") &&
             (pump->over || !stream->operations->write(pump, use->data.data, use->data.size)))
        stream_drained(stream);
}

static void stop_using(struct dsec_call *call)
{
    struct dsec_stream *stream = ((struct use *)call->state)->stream;
    if (stream->reader == call)
        stream->reader = NULL;
    if (stream->writer == call)
        stream->writer = NULL;
}

static void destroy_use(struct dsec_call *call)
{
    dsec_stream_free(((struct use *)call->state)->stream);
}

static struct dsec_call *use_stream(struct dsec_stream *stream, const struct call_kind *kind,
                                    const void *data, size_t size)
{
    struct dsec_call *call = call_new(stream ? stream->pump->target : NULL, kind);
    if (!stream || call->over)
        return call;
    atomic_fetch_add(&stream->users, 1);
    *(struct use *)call->state = (struct use){stream, call_keep(call, data, size)};
    return call_submit(call);
}

struct dsec_call *dsec_stream_read(struct dsec_stream *stream)
{
    static const struct call_kind kind = {sizeof(struct use), start_reading, stop_using,
                                          destroy_use};
    return use_stream(stream, &kind, NULL, 0);
}

struct dsec_call *dsec_stream_write(struct dsec_stream *stream, const void *data, size_t size)
{
    static const struct call_kind kind = {sizeof(struct use), start_writing, stop_using,
                                          destroy_use};
    return use_stream(stream, &kind, data, size);
}

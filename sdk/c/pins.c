#include "sdk/c/pins.h"

#include <inttypes.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/text.h"
#include "sdk/c/ask.h"
#include "sdk/c/image.h"

enum { PINS_MAX = 1024 };

struct pin {
    char *key; /* Begins with the job's id. */
    char *reference;
    Dsec__V1__Image *image;
    struct pin *prev, *next;
};

struct fetch {
    Dsec__V1__FunctionCall *request;
    char *reference;
    uint64_t doubts; /* The client's, when the placer was asked. */
    bool has_pulled;
};

/* Only a node knows which image a language runs in. */
static char *key_of(const struct target *job, const Dsec__V1__FunctionCall *request)
{
    return text_format("%s %" PRIu64 " %s %s", job->job_id, job->epoch, request->image,
                       request->language);
}

static struct pin *find(const struct target *job, const Dsec__V1__FunctionCall *request)
{
    SCOPED_MEMORY char *key = key_of(job, request);
    struct pin *pin = job->client->pins;
    while (pin && !text_equal(pin->key, key))
        pin = pin->next;
    return pin;
}

static void drop(struct dsec_client *client, struct pin *pin)
{
    DL_DELETE(client->pins, pin);
    client->pin_count--;
    protobuf_free(pin->image);
    free(pin->reference);
    free(pin->key);
    free(pin);
}

static void give(Dsec__V1__FunctionCall *request, const char *reference,
                 const Dsec__V1__Image *image)
{
    if (request->pinned_as != protobuf_c_empty_string)
        free(request->pinned_as);
    protobuf_free(request->pinned);
    request->pinned_as = text_copy(reference);
    request->pinned = protobuf_clone(image);
}

void pins_recall(const struct target *job, Dsec__V1__FunctionCall *request)
{
    const struct pin *pin = find(job, request);
    if (pin)
        give(request, pin->reference, pin->image);
}

static void remember(const struct target *job, const Dsec__V1__FunctionCall *request)
{
    struct dsec_client *client = job->client;
    struct pin *pin = find(job, request);
    if (pin || client->pin_count == PINS_MAX)
        drop(client, pin ?: client->pins->prev);
    pin = memory_new(1, sizeof *pin);
    pin->key = key_of(job, request);
    pin->reference = text_copy(request->pinned_as);
    pin->image = protobuf_clone(request->pinned);
    DL_PREPEND(client->pins, pin);
    client->pin_count++;
}

void pins_forget(struct dsec_client *client, const char *job_id)
{
    client->pin_doubts++;
    struct pin *pin, *next;
    DL_FOREACH_SAFE(client->pins, pin, next) {
        if (!job_id || text_after(pin->key, job_id))
            drop(client, pin);
    }
}

static void answered(struct dsec_call *call, struct dsec_call *child);

static void ask_placer(struct dsec_call *call)
{
    struct fetch *fetch = call->state;
    fetch->doubts = call->target->client->pin_doubts;
    Dsec__V1__PinImage body = DSEC__V1__PIN_IMAGE__INIT;
    body.reference = fetch->reference;
    REQUEST(request, PIN_IMAGE, pin_image, &body);
    call_try(call, ask(call->target, &request, (int64_t)fetch->request->queue_timeout_ms),
             answered);
}

static void pulled(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    ask_placer(call);
}

static void answered(struct dsec_call *call, struct dsec_call *child)
{
    struct fetch *fetch = call->state;
    const Dsec__V1__Answer *answer = child->message;
    bool is_missing = answer && answer->error && *answer->error->missing_image;
    if (is_missing && image_names_registry(fetch->reference) && !fetch->has_pulled) {
        fetch->has_pulled = true;
        call_then(call, image_pull(call->target, fetch->reference), pulled);
    } else if (is_missing && !*fetch->request->image) {
        call_fail(call, DSEC_NOT_FOUND,
                  "image: there is no image %s, in which this language runs. Import one, as with "
                  "`dsec image import docker://%s %s`, or name another with `image` or in the "
                  "nodes' [languages]",
                  fetch->reference, fetch->reference, fetch->reference);
    } else if (child->error->code != DSEC_OK) {
        call_adopt(call, child);
    } else if (!answer || !answer->image) {
        call_fail(call, DSEC_PLATFORM, "the placer's answer has no image");
    } else {
        give(fetch->request, fetch->reference, answer->image);
        /* The placer may have answered before it read of a change that we have seen. */
        if (fetch->doubts == call->target->client->pin_doubts)
            remember(call->target, fetch->request);
        call_succeed(call);
    }
}

struct dsec_call *pins_fetch(struct dsec_call *owner, Dsec__V1__FunctionCall *request,
                             const char *reference)
{
    static const struct call_kind kind = {.state_size = sizeof(struct fetch), .start = ask_placer};
    struct dsec_call *call = call_new(owner->target, &kind);
    *(struct fetch *)call->state =
        (struct fetch){.request = request, .reference = call_own(call, text_copy(reference))};
    return call_submit_for(call, owner);
}

#include "sdk/c/json.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "common/base/base64.h"
#include "common/base/cleanup.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/model.h"
#include "sdk/c/result.h"

enum { TIME_DIGITS = 15 };

/* The values share a prefix with the one for 0, such as "END_" with END_NONE. */
static json_t *word_of(const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    if (!value)
        return json_integer(number);
    const char *first = type->values[0].name;
    size_t prefix = strcspn(first, "_") + 1;
    SCOPED_MEMORY char *word =
        text_copy(value->name + (strncmp(value->name, first, prefix) == 0 ? prefix : 0));
    for (char *letter = word; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return json_string(word);
}

static json_t *real_of(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* The schemas have no recursive type, which bounds the recursion. */
static json_t *value_of(const ProtobufCFieldDescriptor *field, const void *member)
{
    const ProtobufCBinaryData *bytes = member;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return json_of_message(*(const void *const *)member);
    case PROTOBUF_C_TYPE_STRING:
        return json_lenient_text(*(const char *const *)member);
    case PROTOBUF_C_TYPE_BYTES:
        return json_lenient(bytes->data, bytes->len);
    case PROTOBUF_C_TYPE_ENUM:
        return word_of(field->descriptor, *(const int *)member);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(*(const protobuf_c_boolean *)member);
    case PROTOBUF_C_TYPE_DOUBLE:
        return real_of(*(const double *)member);
    case PROTOBUF_C_TYPE_FLOAT:
        return real_of(*(const float *)member);
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
        return json_integer(*(const uint32_t *)member);
    default:
        return json_integer(protobuf_value_bytes(field->type) == sizeof(int64_t)
                                ? *(const int64_t *)member
                                : *(const int32_t *)member);
    }
}

static bool is_set(const ProtobufCFieldDescriptor *field, const char *message)
{
    const void *member = message + field->offset;
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)(message + field->quantifier_offset) == field->id;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)(message + field->quantifier_offset) > 0;
    if (field->type == PROTOBUF_C_TYPE_STRING)
        return !text_equal(*(const char *const *)member, "");
    static const ProtobufCBinaryData zeros;
    return memcmp(member, &zeros, protobuf_value_bytes(field->type)) != 0;
}

static json_t *field_of(const ProtobufCFieldDescriptor *field, const char *message)
{
    const void *member = message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED)
        return value_of(field, member);
    json_t *items = json_array();
    size_t count = *(const size_t *)(message + field->quantifier_offset);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(items, value_of(field, *(const char *const *)member +
                                                         i * protobuf_value_bytes(field->type)));
    return items;
}

/* NULL if the bytes are all UTF-8, so that their text says everything. */
static json_t *base64_of(const ProtobufCBinaryData *list, size_t count)
{
    bool is_text = true;
    for (size_t i = 0; i < count && is_text; i++) {
        json_auto_t *text =
            json_stringn(list[i].len ? (const char *)list[i].data : "", list[i].len);
        is_text = text != NULL;
    }
    json_t *encoded = is_text ? NULL : json_array();
    for (size_t i = 0; encoded && i < count; i++) {
        SCOPED_MEMORY char *digits = base64_encode(list[i].data, list[i].len);
        json_array_append_new(encoded, json_string_nocheck(digits));
    }
    return encoded;
}

static void set_exact(json_t *object, const char *name, const ProtobufCBinaryData *list,
                      size_t count, bool is_list)
{
    json_auto_t *encoded = base64_of(list, count);
    if (!encoded)
        return;
    SCOPED_MEMORY char *key = text_format("%s_base64", name);
    json_object_set(object, key, is_list ? encoded : json_array_get(encoded, 0));
}

void json_set_bytes(json_t *object, const char *name, ProtobufCBinaryData bytes)
{
    json_object_set_new(object, name, json_lenient(bytes.data, bytes.len));
    set_exact(object, name, &bytes, 1, false);
}

static void set_field(json_t *object, const ProtobufCFieldDescriptor *field, const char *message)
{
    json_object_set_new(object, field->name, field_of(field, message));
    const void *member = message + field->offset;
    if (field->type == PROTOBUF_C_TYPE_BYTES && field->label == PROTOBUF_C_LABEL_REPEATED)
        set_exact(object, field->name, *(const ProtobufCBinaryData *const *)member,
                  *(const size_t *)(message + field->quantifier_offset), true);
    else if (field->type == PROTOBUF_C_TYPE_BYTES)
        set_exact(object, field->name, member, 1, false);
}

json_t *json_of_message(const void *message)
{
    if (!message)
        return json_null();
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    if (type == &dsec__v1__reward__descriptor)
        return real_of(((const Dsec__V1__Reward *)message)->value);
    json_t *object = json_object();
    for (unsigned i = 0; i < type->n_fields; i++)
        if (is_set(&type->fields[i], message) && !text_equal(type->fields[i].name, "seal"))
            set_field(object, &type->fields[i], message);
    return object;
}

json_t *json_text_or_null(const char *text)
{
    return *text ? json_lenient_text(text) : json_null();
}

/* The body's fields join the event's own, so that `reaped` shows "reason" and "usage". */
json_t *json_of_event(const Dsec__V1__Event *event, int32_t partition, int64_t offset)
{
    static const Dsec__V1__Subject nothing = DSEC__V1__SUBJECT__INIT;
    const Dsec__V1__Subject *subject = event->subject ? event->subject : &nothing;
    json_t *object = json_pack(
        "{ss sf si sI so so so so so}", "type", model_event_type(event), "time",
        (double)event->time_ms / 1000, "partition", partition, "offset", (json_int_t)offset, "job",
        json_text_or_null(subject->job), "job_id", json_text_or_null(subject->job_id), "episode",
        json_text_or_null(subject->episode), "sandbox", json_text_or_null(subject->sandbox_id),
        "sandbox_name", json_text_or_null(subject->sandbox));
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(event->base.descriptor, event->body_case);
    json_auto_t *body = field ? field_of(field, (const char *)event) : NULL;
    json_object_update_missing(object, json_object_get(body, "ending"));
    if (json_object_del(body, "ending") == 0)
        json_object_set_new(object, "agent_caused",
                            json_boolean(json_is_true(json_object_get(object, "agent_caused"))));
    json_object_del(body, "fingerprint");
    json_object_update_missing(object, body);
    if (event->report)
        json_object_set_new(object, "node", json_lenient_text(event->report->node));
    if (event->answer && event->answer->error)
        json_object_set_new(object, "error", json_lenient_text(event->answer->error->message));
    return object;
}

void json_append_event(struct buffer *lines, const Dsec__V1__Event *event, int32_t partition,
                       int64_t offset)
{
    json_auto_t *object = json_of_event(event, partition, offset);
    SCOPED_MEMORY char *line = json_dumps(object, JSON_COMPACT | JSON_REAL_PRECISION(TIME_DIGITS));
    if (line)
        buffer_format(lines, "%s\n", line);
}

static json_t *text_of_blob(const Dsec__V1__Blob *blob)
{
    if (!blob)
        return json_string("");
    return *blob->digest ? json_null() : json_lenient(blob->data.data, blob->data.len);
}

json_t *json_step_error(const Dsec__V1__Step *step)
{
    const char *error = step->error ? step->error->message : "";
    if (step->reply && step->reply->error)
        error = step->reply->error->text;
    return json_text_or_null(error);
}

json_t *json_of_step(const Dsec__V1__Step *step)
{
    json_t *object =
        json_pack("{sI sf so so so so}", "sequence", (json_int_t)step->sequence, "time",
                  (double)step->time_ms / 1000, "key", json_text_or_null(step->key), "kind",
                  json_lenient_text(step->kind), "summary", json_lenient_text(step->summary),
                  "error", json_step_error(step));
    const Dsec__V1__Result *result = step->result;
    json_auto_t *more =
        result ? json_pack("{ss si so so sb sf}", "outcome", result_outcome_name(result->outcome),
                           "exit_code", result->exit_code, "stdout", text_of_blob(result->output),
                           "stderr", text_of_blob(result->error_output), "truncated",
                           result->truncated, "duration", (double)result->duration_us / 1e6)
               : json_pack("{sn sn sn sn sn sn}", "outcome", "exit_code", "stdout", "stderr",
                           "truncated", "duration");
    json_object_update(object, more);
    return object;
}

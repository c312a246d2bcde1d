#include "common/model/check.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/digest.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/model.h"

#define DURATION_MS_MAX (UINT64_C(3650) * 24 * 3600 * 1000)

enum { SHOWN_SIZE = 81, PATH_BYTES_MAX = 4095, OUTPUT_BYTES_MAX = 100 * 1024 * 1024 };

/* Whatever the locale, and without a branch, since the digits of ids are random. */
static bool is_alphanumeric(char byte)
{
    return ((unsigned)((byte | 0x20) - 'a') < 26) | ((unsigned)(byte - '0') < 10);
}

static bool made_of(const char *text, size_t length_max, const char *punctuation)
{
    size_t length = strlen(text);
    for (size_t i = 0; i < length; i++)
        if (!is_alphanumeric(text[i]) && !strchr(punctuation, text[i]))
            return false;
    return length > 0 && length <= length_max;
}

/* The text comes from a client and goes into the log, so it is quoted as short, printable ASCII. */
static int refuse(struct dsec_error *err, const char *what, const char *text, const char *rule)
{
    char shown[SHOWN_SIZE];
    text_put(shown, sizeof(shown), "%s", text);
    for (char *at = shown; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return dsec_fail(err, DSEC_INVALID, 0, "%s \"%s\" %s", what, shown, rule);
}

int check_name(enum name_kind kind, const char *name, struct dsec_error *err)
{
    static const struct {
        const char *what;
        size_t length_max;
        const char *punctuation;
    } rules[] = {
        [NAME_PROJECT] = {"project name", 63, "._-"},
        [NAME_JOB] = {"job name", 128, "._-:=+@"},
        [NAME_EPISODE] = {"episode name", 255, "._-:=+@/#,"},
        [NAME_SANDBOX] = {"sandbox name", 63, "._-"},
        [NAME_LINK] = {"link", 63, "._-"},
        [NAME_NODE] = {"node name", 63, "._-"},
        [NAME_LABEL] = {"node label", 128, "._-=/:"},
        [NAME_IMAGE] = {"image name", 400, "._-:+@/"},
        [NAME_RUNTIME] = {"runtime", 63, "._-"},
        [NAME_PRINCIPAL] = {"principal", 128, "._-:+@/"},
    };
    if (made_of(name, rules[kind].length_max, rules[kind].punctuation) &&
        (is_alphanumeric(name[0]) || name[0] == '_'))
        return 0;
    char rule[160];
    text_put(rule, sizeof(rule),
             "must have 1 to %zu letters, digits or characters of \"%s\", and start with a letter, "
             "a digit or \"_\"",
             rules[kind].length_max, rules[kind].punctuation);
    return refuse(err, rules[kind].what, name, rule);
}

bool check_is_id(const char *text)
{
    return made_of(text, MODEL_ID_SIZE - 1, "-");
}

bool check_is_request_id(const char *text)
{
    return made_of(text, MODEL_REQUEST_ID_SIZE - 1, "_-");
}

bool check_is_address(const char *text)
{
    return made_of(text, 300, "._-:[]/");
}

/* 0 means the default, so it always passes. */
static int check_range(const char *what, uint64_t value, uint64_t least, uint64_t most,
                       struct dsec_error *err)
{
    if (value == 0 || (value >= least && value <= most))
        return 0;
    return dsec_fail(err, DSEC_INVALID, 0,
                     "%s is %" PRIu64 ", but must be from %" PRIu64 " to %" PRIu64, what, value,
                     least, most);
}

static int check_duration(const char *what, uint64_t duration_ms, struct dsec_error *err)
{
    if (duration_ms <= DURATION_MS_MAX)
        return 0;
    return dsec_fail(err, DSEC_INVALID, 0, "%s must be at most 10 years", what);
}

struct form {
    bool (*fits)(const char *text);
    const char *rule;
};

static bool is_text(const char *text)
{
    return text_is_utf8(text, strlen(text));
}

static bool is_variable(const char *text)
{
    return text[0] != '=' && strchr(text, '=') && is_text(text);
}

static bool is_word(const char *text)
{
    return made_of(text, 255, "_-.");
}

static bool is_path(const char *text)
{
    size_t length = strlen(text);
    return text[0] == '/' && length <= PATH_BYTES_MAX && is_text(text) && !strstr(text, "/../") &&
           !(length >= 3 && text_equal(text + length - 3, "/.."));
}

static bool is_rule(const char *text)
{
    return made_of(text, 300, "._-:/*[]!");
}

static bool is_device(const char *text)
{
    return made_of(text, 200, "._-:/=");
}

static bool is_violation_kind(const char *text)
{
    static const char *const kinds[] = {"network", "syscall", "system_binary", "output_flood",
                                        "wrecked"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_equal(text, kinds[i]))
            return true;
    return false;
}

static const struct form TEXT = {is_text, "must be UTF-8"};
static const struct form VARIABLE = {is_variable, "must be NAME=value, in UTF-8"};
static const struct form WORD = {is_word, "must have only letters, digits and \"_-.\""};
static const struct form PATH = {is_path, "must be an absolute path without \"..\""};
static const struct form RULE = {is_rule, "must be a domain, an address, a CIDR or a set's name"};
static const struct form DEVICE = {is_device, "must be a kind or a name of CDI"};
static const struct form KIND = {
    is_violation_kind, "must be network, syscall, system_binary, output_flood or wrecked"};

static int check_list(const char *what, char *const *list, size_t count, const struct form *form,
                      struct dsec_error *err)
{
    if (count > CHECK_LIST_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "%s has %zu entries, but may have %d", what, count,
                         CHECK_LIST_MAX);
    for (size_t i = 0; i < count; i++)
        if (!form->fits(list[i]))
            return refuse(err, what, list[i], form->rule);
    return 0;
}

static int check_images(char *const *names, size_t count, struct dsec_error *err)
{
    if (count >= CHECK_IMAGES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "layers has %zu entries, but may have %d", count,
                         CHECK_IMAGES_MAX - 1);
    for (size_t i = 0; i < count; i++)
        if (check_name(NAME_IMAGE, names[i], err) < 0)
            return err->code;
    return 0;
}

int check_labels(char *const *labels, size_t count, struct dsec_error *err)
{
    if (count > CHECK_LABELS_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "there are %zu node labels, but may be %d", count,
                         CHECK_LABELS_MAX);
    for (size_t i = 0; i < count; i++)
        if (check_name(NAME_LABEL, labels[i], err) < 0)
            return err->code;
    return 0;
}

static int check_user(const char *user, struct dsec_error *err)
{
    if (*user && !made_of(user, 255, "._-:$"))
        return refuse(err, "user", user, "must be a name or a number, perhaps with \":group\"");
    return 0;
}

int check_job_options(const Dsec__V1__JobOptions *options, struct dsec_error *err)
{
    if (options && (check_duration("lease", options->lease_ms, err) < 0 ||
                    check_duration("grace", options->grace_ms, err) < 0 ||
                    check_list("kill_on", options->kill_on, options->n_kill_on, &KIND, err) < 0))
        return err->code;
    return 0;
}

int check_network(const Dsec__V1__NetworkPolicy *network, struct dsec_error *err)
{
    return network ? check_list("network rule", network->allow, network->n_allow, &RULE, err) : 0;
}

static int check_limits(const Dsec__V1__SandboxSpec *spec, struct dsec_error *err)
{
    if (check_range("cpus, in thousandths,", spec->cpu_millis, 10, 1024000, err) < 0 ||
        check_range("memory_mb", spec->memory_mb, 8, 4 << 20, err) < 0 ||
        check_range("disk_mb", spec->disk_mb, 1, 64 << 20, err) < 0 ||
        check_range("pids", spec->pids, 2, 1 << 20, err) < 0 ||
        check_duration("idle_timeout", spec->idle_timeout_ms, err) < 0 ||
        check_duration("pause_after", spec->pause_after_ms, err) < 0 ||
        check_range("sample_every, in ms,", spec->sample_every_ms, 1000, DURATION_MS_MAX, err) <
            0 ||
        check_duration("ttl", spec->ttl_ms, err) < 0)
        return err->code;
    return 0;
}

static int check_worker(const Dsec__V1__SandboxSpec *spec, struct dsec_error *err)
{
    const Dsec__V1__WorkerSpec *worker = spec->worker;
    if ((worker->n_argv > 0) == (*worker->script != '\0'))
        return dsec_fail(err, DSEC_INVALID, 0, "a worker needs one command");
    if (*spec->backend && !text_equal(spec->backend, "container"))
        return dsec_fail(err, DSEC_INVALID, 0, "a worker is a container, not a %s", spec->backend);
    if (spec->pause_at_ttl)
        return dsec_fail(err, DSEC_INVALID, 0,
                         "a worker ends at its TTL: it takes no pause_at_ttl");
    if (worker->maker && *worker->maker->grant && !check_is_id(worker->maker->grant))
        return refuse(err, "grant", worker->maker->grant, "is not an id");
    if (check_list("command", worker->argv, worker->n_argv, &TEXT, err) < 0 ||
        check_list("command", &worker->script, 1, &TEXT, err) < 0 ||
        check_list("cwd", &worker->cwd, 1, &TEXT, err) < 0 ||
        check_duration("timeout", worker->timeout_ms, err) < 0 ||
        check_range("max_output", worker->max_output, 1, OUTPUT_BYTES_MAX, err) < 0)
        return err->code;
    return check_network(worker->sandbox_network, err);
}

int check_spec(const Dsec__V1__SandboxSpec *spec, struct dsec_error *err)
{
    if (!spec)
        return dsec_fail(err, DSEC_INVALID, 0, "the sandbox's options are missing");
    if (*spec->backend && !text_equal(spec->backend, "container") &&
        !text_equal(spec->backend, "microvm") && !text_equal(spec->backend, "vm"))
        return refuse(err, "backend", spec->backend, "must be container, microvm or vm");
    if (*spec->backend && !text_equal(spec->backend, "container") &&
        (*spec->runtime || spec->n_devices > 0))
        return dsec_fail(err, DSEC_INVALID, 0, "the backend %s takes no %s: only containers do",
                         spec->backend, *spec->runtime ? "runtime" : "devices");
    if (*spec->qos && !text_equal(spec->qos, "latency") && !text_equal(spec->qos, "best_effort"))
        return refuse(err, "qos", spec->qos, "must be latency or best_effort");
    if (strlen(spec->metadata) > CHECK_METADATA_BYTES_MAX || !is_text(spec->metadata))
        return dsec_fail(err, DSEC_INVALID, 0, "metadata must be at most %d KiB of UTF-8",
                         CHECK_METADATA_BYTES_MAX / 1024);
    if (check_name(NAME_IMAGE, spec->image, err) < 0 ||
        check_images(spec->layers, spec->n_layers, err) < 0 ||
        (*spec->runtime && check_name(NAME_RUNTIME, spec->runtime, err) < 0) ||
        (*spec->link && check_name(NAME_LINK, spec->link, err) < 0) ||
        check_limits(spec, err) < 0 || check_user(spec->user, err) < 0 ||
        check_list("env", spec->env, spec->n_env, &VARIABLE, err) < 0 ||
        check_list("secret name", spec->secret_names, spec->n_secret_names, &WORD, err) < 0 ||
        check_list("devices", spec->devices, spec->n_devices, &DEVICE, err) < 0 ||
        check_labels(spec->node_labels, spec->n_node_labels, err) < 0 ||
        check_list("protect", spec->protect, spec->n_protect, &PATH, err) < 0 ||
        (spec->worker && check_worker(spec, err) < 0))
        return err->code;
    return check_network(spec->network, err);
}

int check_grade_spec(const Dsec__V1__GradeSpec *spec, struct dsec_error *err)
{
    if (!spec || (spec->n_argv > 0) == (*spec->script != '\0'))
        return dsec_fail(err, DSEC_INVALID, 0, "a grader needs one command");
    if (check_list("keep", spec->keep, spec->n_keep, &PATH, err) < 0 ||
        check_list("exclude", spec->exclude, spec->n_exclude, &TEXT, err) < 0 ||
        check_images(spec->layers, spec->n_layers, err) < 0 ||
        check_list("command", spec->argv, spec->n_argv, &TEXT, err) < 0 ||
        check_list("command", &spec->script, 1, &TEXT, err) < 0 ||
        check_list("cwd", &spec->cwd, 1, &TEXT, err) < 0 ||
        check_list("fetch_files", spec->fetch_files, spec->n_fetch_files, &PATH, err) < 0 ||
        check_list("env", spec->env, spec->n_env, &VARIABLE, err) < 0 ||
        check_user(spec->user, err) < 0 || check_duration("timeout", spec->timeout_ms, err) < 0)
        return err->code;
    return check_range("max_output", spec->max_output, 1, OUTPUT_BYTES_MAX, err);
}

static bool is_digest(const char *text)
{
    const char *digits = text_after(text, DIGEST_PREFIX);
    return digits && strlen(text) == DIGEST_TEXT_BYTES - 1 &&
           strspn(digits, "0123456789abcdef") == strlen(digits);
}

int check_layer(const Dsec__V1__Layer *layer, struct dsec_error *err)
{
    if (!layer || !is_digest(layer->digest))
        return refuse(err, "layer", layer ? layer->digest : "", "must be a SHA-256 digest");
    return 0;
}

int check_image(const Dsec__V1__Image *image, struct dsec_error *err)
{
    if (!image || !is_digest(image->digest) || image->n_layers > CHECK_LAYERS_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "an image has a digest, and at most %d layers",
                         CHECK_LAYERS_MAX);
    for (size_t i = 0; i < image->n_layers; i++)
        if (check_layer(image->layers[i], err) < 0)
            return err->code;
    return 0;
}

int check_plan(const Dsec__V1__Plan *plan, struct dsec_error *err)
{
    if (!plan)
        return dsec_fail(err, DSEC_INVALID, 0, "the sandbox's plan is missing");
    const Dsec__V1__Grading *grading = plan->grading;
    if (check_spec(plan->spec, err) < 0 || (grading && check_grade_spec(grading->spec, err) < 0) ||
        (grading && grading->kept && check_layer(grading->kept, err) < 0))
        return err->code;
    if (grading && plan->spec->worker)
        return dsec_fail(err, DSEC_INVALID, 0, "a grader cannot be a worker");
    if (plan->n_images != 1 + plan->spec->n_layers ||
        (grading && grading->n_images != grading->spec->n_layers))
        return dsec_fail(err, DSEC_INVALID, 0, "the plan does not resolve each image name");
    size_t layer_count = plan->n_layers;
    for (size_t i = 0; grading && i < grading->n_images; i++)
        layer_count += grading->images[i]->n_layers;
    if (layer_count > CHECK_LAYERS_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "the sandbox would have %zu layers, but may have %d",
                         layer_count, CHECK_LAYERS_MAX);
    for (size_t i = 0; i < plan->n_layers; i++)
        if (check_layer(plan->layers[i], err) < 0)
            return err->code;
    if (dsec__v1__plan__get_packed_size(plan) > CHECK_PLAN_BYTES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "the sandbox's options take more than %d KiB",
                         CHECK_PLAN_BYTES_MAX / 1024);
    return 0;
}

int check_saved(const Dsec__V1__Blob *state, struct dsec_error *err)
{
    if (!state || state->data.len > 0 ||
        !(is_digest(state->digest) || (!*state->digest && state->size_bytes == 0)))
        return dsec_fail(err, DSEC_INVALID, 0, "saved state must be in the store, under a digest");
    return check_range("the size of the saved state", state->size_bytes, 1, CHECK_SAVE_BYTES_MAX,
                       err);
}

static int check_end_episode(const Dsec__V1__EndEpisode *end, struct dsec_error *err)
{
    if (end->reward && !isfinite(end->reward->value))
        return dsec_fail(err, DSEC_INVALID, 0, "reward must be a finite number");
    if (end->info.len > CHECK_INFO_BYTES_MAX || !text_is_utf8(end->info.data, end->info.len))
        return dsec_fail(err, DSEC_INVALID, 0, "info must be at most %d KiB of UTF-8",
                         CHECK_INFO_BYTES_MAX / 1024);
    return 0;
}

static int check_id(const char *what, const char *id, struct dsec_error *err)
{
    return check_is_id(id) ? 0 : refuse(err, what, id, "is not an id");
}

static int check_fork(const Dsec__V1__ForkSandbox *fork, struct dsec_error *err)
{
    if (check_id("parent", fork->parent_id, err) < 0 ||
        (*fork->snapshot && check_id("snapshot", fork->snapshot, err) < 0))
        return err->code;
    return check_layer(fork->packed, err);
}

static int check_grade(const Dsec__V1__GradeSandbox *grade, struct dsec_error *err)
{
    if (!grade->regrade)
        return check_id("sandbox", grade->subject_id, err) < 0 ? err->code
                                                               : check_grade_spec(grade->spec, err);
    const Dsec__V1__Plan *plan = grade->regrade->plan;
    if (!plan || !plan->grading || !plan->grading->kept)
        return dsec_fail(err, DSEC_INVALID, 0, "the inputs to grade again lack the kept layer");
    if (check_plan(plan, err) < 0)
        return err->code;
    if (plan->grading->spec->live)
        return dsec_fail(err, DSEC_INVALID, 0, "a live grading cannot be repeated from its inputs");
    return 0;
}

static int check_body(const Dsec__V1__Request *request, struct dsec_error *err)
{
    switch (request->body_case) {
    case DSEC__V1__REQUEST__BODY_OPEN_JOB:
        return check_job_options(request->open_job->options, err);
    case DSEC__V1__REQUEST__BODY_PIN_IMAGE:
        return check_name(NAME_IMAGE, request->pin_image->reference, err);
    case DSEC__V1__REQUEST__BODY_END_EPISODE:
        return check_end_episode(request->end_episode, err);
    case DSEC__V1__REQUEST__BODY_SAVE_EPISODE:
        return check_saved(request->save_episode->state, err);
    case DSEC__V1__REQUEST__BODY_CREATE:
        return check_spec(request->create->spec, err);
    case DSEC__V1__REQUEST__BODY_FORK:
        return check_fork(request->fork, err);
    case DSEC__V1__REQUEST__BODY_GRADE:
        return check_grade(request->grade, err);
    case DSEC__V1__REQUEST__BODY_SET_NETWORK:
        return check_network(request->set_network->network, err);
    case DSEC__V1__REQUEST__BODY_SET_TTL:
        return request->set_ttl->ttl_ms == 0
                   ? dsec_fail(err, DSEC_INVALID, 0, "ttl must be above 0")
                   : check_duration("ttl", request->set_ttl->ttl_ms, err);
    case DSEC__V1__REQUEST__BODY__NOT_SET:
        return dsec_fail(err, DSEC_INVALID, 0, "this kind of request needs a newer placer");
    default:
        return 0;
    }
}

bool check_needs_room(const Dsec__V1__Request *request)
{
    return request->body_case == DSEC__V1__REQUEST__BODY_CREATE ||
           request->body_case == DSEC__V1__REQUEST__BODY_FORK ||
           request->body_case == DSEC__V1__REQUEST__BODY_GRADE;
}

int check_request(const Dsec__V1__Request *request, struct dsec_error *err)
{
    if (request->version != MODEL_VERSION)
        return dsec_fail(err, DSEC_INVALID, 0,
                         "the request has version %" PRIu32 ", and the placer knows version %d",
                         request->version, MODEL_VERSION);
    Dsec__V1__Request__BodyCase kind = request->body_case;
    bool needs_episode =
        (kind >= DSEC__V1__REQUEST__BODY_OPEN_EPISODE && kind <= DSEC__V1__REQUEST__BODY_GRADE) ||
        (kind >= DSEC__V1__REQUEST__BODY_PAUSE && kind != DSEC__V1__REQUEST__BODY_INSPECT &&
         !*request->sandbox_id);
    if (check_name(NAME_PROJECT, request->project, err) < 0 ||
        check_name(NAME_JOB, request->job, err) < 0 ||
        ((needs_episode || *request->episode) &&
         check_name(NAME_EPISODE, request->episode, err) < 0) ||
        (*request->sandbox && check_name(NAME_SANDBOX, request->sandbox, err) < 0) ||
        (*request->job_id && check_id("job", request->job_id, err) < 0) ||
        (*request->sandbox_id && check_id("sandbox", request->sandbox_id, err) < 0) ||
        (*request->worker && check_id("worker", request->worker, err) < 0) ||
        check_duration("create_timeout", request->timeout_ms, err) < 0)
        return err->code;
    return check_body(request, err);
}

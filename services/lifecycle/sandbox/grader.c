#include "services/lifecycle/sandbox/grader.h"

#include <errno.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "services/lifecycle/results.h"
#include "services/lifecycle/sandbox/capture.h"

#define COMMAND_ID "grade"

enum {
    INLINE_BYTES_MAX = 4096,
    FILE_BYTES_MAX = 16 * 1024 * 1024,
    FILES_BYTES_MAX =
        64 * 1024 * 1024, /* Of one verdict. A file beyond either counts as missing. */
};

struct grader {
    struct sandbox *subject;
    struct capture *capture; /* Keeps the subject frozen, and in memory. */
    Dsec__V1__Verdict *verdict;
    size_t next_file, files_bytes;
    enum { GATHERING, STORING, COMPLETE } stage;
};

static struct grader *grader_of(struct sandbox *sandbox)
{
    if (!sandbox->grader)
        sandbox->grader = memory_new(1, sizeof(*sandbox->grader));
    return sandbox->grader;
}

void grader_free(struct sandbox *sandbox)
{
    if (!sandbox->grader || sandbox->grader->stage == STORING)
        return;
    capture_free(sandbox->grader->capture);
    protobuf_free(sandbox->grader->verdict);
    free(pointer_move(&sandbox->grader));
}

static ProtobufCBinaryData bytes_of(char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* The caller frees the array, which borrows the texts. */
static ProtobufCBinaryData *list_of(char *const *texts, size_t count)
{
    ProtobufCBinaryData *list = memory_new(count + 1, sizeof(*list));
    for (size_t i = 0; i < count; i++)
        list[i] = bytes_of(texts[i]);
    return list;
}

/* Preparing */

static void copy_violations(struct sandbox *sandbox, const struct sandbox *subject)
{
    Dsec__V1__SlotRecord *record = sandbox->slot.record;
    const Dsec__V1__SlotRecord *source = subject->slot.record;
    if (record->n_subject_violations > 0 || source->n_violations == 0)
        return;
    record->subject_violations = (Dsec__V1__Violation **)memory_new(
        source->n_violations, sizeof(*record->subject_violations));
    record->n_subject_violations = source->n_violations;
    for (size_t i = 0; i < source->n_violations; i++)
        record->subject_violations[i] = protobuf_clone(source->violations[i]->violation);
}

static void on_subject_linked(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    sandbox->grader->subject->slot.pins--;
    capture_free(pointer_move(&sandbox->grader->capture));
    if (failure)
        sandbox_fail_start(sandbox, failure);
    else
        sandbox_launch(sandbox);
}

static void link_subject(struct sandbox *sandbox, struct sandbox *subject)
{
    struct dsec_error err;
    subject->slot.record->has_live_grader = true;
    subject->unsaved = true;
    subject->slot.pins++;
    slot_wake(&subject->slot, clock_now_ms());
    sandbox_changed(subject);
    if (wiring_apply(subject, on_subject_linked, sandbox, &err) < 0)
        on_subject_linked(sandbox, &err);
}

static struct sandbox *live_subject(const struct sandbox *sandbox)
{
    const Dsec__V1__Grading *grading = sandbox->slot.record->plan->grading;
    return grading && grading->spec->live ? sandbox_find(sandbox->node, grading->subject_id) : NULL;
}

void grader_keep_subject_awake(const struct sandbox *sandbox)
{
    struct sandbox *subject = live_subject(sandbox);
    if (!subject)
        return;
    slot_wake(&subject->slot, clock_now_ms());
    sandbox_changed(subject);
}

static void on_captured(void *context, const Dsec__V1__PackedLayer *packed,
                        const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    struct sandbox *subject = sandbox->grader->subject;
    if (packed) {
        Dsec__V1__Grading *grading = sandbox->slot.record->plan->grading;
        protobuf_free(grading->kept);
        grading->kept = protobuf_clone(packed->layer);
        copy_violations(sandbox, subject);
        if (grading->spec->live)
            link_subject(sandbox, subject);
        else
            sandbox_launch(sandbox);
    } else if (failure->code == DSEC_SANDBOX_ENDED) {
        sandbox_doom(sandbox, subject->slot.record->ending);
        sandbox_action_done(sandbox);
    } else if (failure->code == DSEC_INVALID) {
        /* Files that cannot be packed must not earn a retry. */
        violations_add(subject, "wrecked", failure->text, 1);
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_WRECKED, failure->text);
        sandbox_action_done(sandbox);
    } else {
        sandbox_fail_start(sandbox, failure);
    }
}

void grader_prepare(struct sandbox *sandbox)
{
    const Dsec__V1__Grading *grading = sandbox->slot.record->plan->grading;
    struct sandbox *subject = sandbox_find(sandbox->node, grading->subject_id);
    if (grading->kept && !grading->spec->live) {
        sandbox_launch(sandbox);
        return;
    }
    if (!subject || subject == sandbox || !subject->slot.record->plan) {
        struct dsec_error err;
        dsec_error_set(&err, DSEC_PLATFORM, 0, "the sandbox to grade is not on node %s",
                       sandbox->node->core.node);
        sandbox_fail_start(sandbox, &err);
        return;
    }
    const Dsec__V1__GradeSpec *spec = grading->spec;
    SCOPED_MEMORY ProtobufCBinaryData *include = list_of(spec->keep, spec->n_keep);
    SCOPED_MEMORY ProtobufCBinaryData *exclude = list_of(spec->exclude, spec->n_exclude);
    Dsec__V1__LayerPackRequest request = DSEC__V1__LAYER_PACK_REQUEST__INIT;
    request.include = include;
    request.n_include = spec->n_keep;
    request.exclude = exclude;
    request.n_exclude = spec->n_exclude;
    char *covers[CHECK_LAYERS_MAX];
    request.covers = covers;
    for (size_t i = 0; i < grading->n_images; i++)
        for (size_t j = 0; j < grading->images[i]->n_layers && request.n_covers < COUNT_OF(covers);
             j++)
            covers[request.n_covers++] = grading->images[i]->layers[j]->digest;
    /* Without paths to include, everything would be. */
    ProtobufCBinaryData everything = bytes_of("*");
    if (spec->n_keep == 0) {
        request.exclude = &everything;
        request.n_exclude = 1;
    }
    struct grader *grader = grader_of(sandbox);
    grader->subject = subject;
    grader->capture = capture_new(subject, &request, on_captured, sandbox);
}

/* Storing the verdict */

static int store_verdict(void *context, struct dsec_error *err)
{
    const struct sandbox *sandbox = context;
    const Dsec__V1__Verdict *verdict = sandbox->grader->verdict;
    struct store *store = sandbox->node->store;
    const char *job_id = sandbox->slot.record->subject->job_id;
    for (size_t i = 0; i < verdict->n_files; i++)
        if (results_store(store, job_id, verdict->files[i]->content, INLINE_BYTES_MAX, err) < 0)
            return err->code;
    if (results_store(store, job_id, verdict->result->output, INLINE_BYTES_MAX, err) < 0)
        return err->code;
    return results_store(store, job_id, verdict->result->error_output, INLINE_BYTES_MAX, err);
}

static void on_stored(void *context, const struct dsec_error *failure)
{
    struct sandbox *sandbox = context;
    bool counts = !failure && !sandbox->slot.record->ending;
    sandbox->grader->stage = counts ? COMPLETE : GATHERING;
    sandbox_doom_for(
        sandbox, failure ? DSEC__V1__END_REASON__END_PLATFORM : DSEC__V1__END_REASON__END_GRADED,
        failure ? failure->text : "");
    sandbox_unuse(sandbox);
}

void grader_put_verdict(struct sandbox *sandbox)
{
    if (!sandbox->grader || sandbox->grader->stage != COMPLETE)
        return;
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    Dsec__V1__VerdictInputs inputs = DSEC__V1__VERDICT_INPUTS__INIT;
    inputs.plan = record->plan;
    Dsec__V1__Verdict verdict = *sandbox->grader->verdict;
    verdict.inputs = &inputs;
    verdict.violations = record->subject_violations;
    verdict.n_violations = record->n_subject_violations;
    struct slot_report report;
    slot_begin_report(&sandbox->node->core, &sandbox->slot, &report);
    report.event.body_case = DSEC__V1__EVENT__BODY_VERDICT;
    report.event.verdict = &verdict;
    sandbox_put_report(sandbox, &report);
}

/* Running */

static void ask(struct sandbox *sandbox, const Dsec__V1__InitRequest *request,
                void (*done)(void *context, const Dsec__V1__InitReply *reply))
{
    struct dsec_error err;
    const struct link_call_handlers handlers = {.done = done};
    if (link_call_start(sandbox->link, request, &handlers, sandbox, NULL, &err) < 0)
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_PLATFORM, err.text);
}

/* No score may rest on a fault of ours, however well the command seems to have gone. */
static bool is_sound(struct sandbox *sandbox, const Dsec__V1__InitReply *reply)
{
    struct dsec_error err;
    if (reply && sandbox_vet(sandbox, reply, sandbox->slot.record->start_time_ms, true, &err) < 0)
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_PLATFORM, err.text);
    const struct sandbox *subject = live_subject(sandbox);
    if (subject && subject->slot.record->ending)
        sandbox_doom(sandbox, subject->slot.record->ending);
    return reply && !sandbox->slot.record->ending;
}

static void on_file(void *context, const Dsec__V1__InitReply *reply);

static void fetch_next_file(struct sandbox *sandbox)
{
    const Dsec__V1__GradeSpec *spec = sandbox->slot.record->plan->grading->spec;
    struct grader *grader = sandbox->grader;
    if (grader->next_file == spec->n_fetch_files) {
        grader->stage = STORING;
        sandbox_use(sandbox);
        workers_run(sandbox->node->workers, store_verdict, on_stored, sandbox);
        return;
    }
    Dsec__V1__FileRead read = DSEC__V1__FILE_READ__INIT;
    read.path = bytes_of(spec->fetch_files[grader->next_file]);
    read.user = spec->user;
    read.inline_bytes_max = FILE_BYTES_MAX;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_READ;
    request.read = &read;
    ask(sandbox, &request, on_file);
}

static void on_file(void *context, const Dsec__V1__InitReply *reply)
{
    struct sandbox *sandbox = context;
    if (!is_sound(sandbox, reply))
        return;
    struct grader *grader = sandbox->grader;
    const char *path = sandbox->slot.record->plan->grading->spec->fetch_files[grader->next_file++];
    if (!reply->error && grader->files_bytes + reply->data.len <= FILES_BYTES_MAX) {
        Dsec__V1__Verdict *verdict = grader->verdict;
        Dsec__V1__FetchedFile *file = memory_new(1, sizeof(*file));
        dsec__v1__fetched_file__init(file);
        file->path = text_copy(path);
        file->content = results_blob(reply->data);
        verdict->files = (Dsec__V1__FetchedFile **)memory_resize(
            (void *)verdict->files, verdict->n_files + 1, sizeof(*verdict->files));
        verdict->files[verdict->n_files++] = file;
        grader->files_bytes += reply->data.len;
    }
    fetch_next_file(sandbox);
}

/* Whether one of two absolute paths is the other, or lies below it. */
static bool paths_overlap(const char *left, const char *right)
{
    for (size_t size = 0;; left += size, right += size) {
        left += strspn(left, "/");
        right += strspn(right, "/");
        size = strcspn(left, "/");
        if (!*left || !*right)
            return true;
        if (size != strcspn(right, "/") || memcmp(left, right, size) != 0)
            return false;
    }
}

/* A command cannot start without its folder and its user, and the kept paths may hold either. */
static bool agent_can_cause(const Dsec__V1__Plan *plan, const Dsec__V1__InitError *error)
{
    const Dsec__V1__GradeSpec *spec = plan->grading->spec;
    const char *base = spec->cwd[0] == '/' || !plan->config ? "" : plan->config->working_dir;
    SCOPED_MEMORY char *folder = text_format("%s/%s", base, spec->cwd);
    bool lacks_folder = error->os_errno != 0 && error->os_errno != EINVAL;
    for (size_t i = 0; i < spec->n_keep; i++)
        if (lacks_folder ? paths_overlap(spec->keep[i], folder)
                         : paths_overlap(spec->keep[i], "/etc/passwd") ||
                               paths_overlap(spec->keep[i], "/etc/group"))
            return true;
    return false;
}

static void on_result(void *context, const Dsec__V1__InitReply *reply)
{
    struct sandbox *sandbox = context;
    if (!is_sound(sandbox, reply))
        return;
    if (reply->error && agent_can_cause(sandbox->slot.record->plan, reply->error)) {
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_WRECKED, reply->error->text);
        return;
    }
    if (reply->error) {
        Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
        ending.reason = DSEC__V1__END_REASON__END_START_FAILED;
        ending.code = DSEC__V1__ERROR_CODE__ERROR_INVALID;
        ending.detail = reply->error->text;
        sandbox_doom(sandbox, &ending);
        return;
    }
    struct grader *grader = sandbox->grader;
    protobuf_free(grader->verdict);
    grader->verdict = memory_new(1, sizeof(*grader->verdict));
    dsec__v1__verdict__init(grader->verdict);
    grader->verdict->result = results_from_command(reply->result, &sandbox->secrets);
    grader->next_file = grader->files_bytes = 0;
    fetch_next_file(sandbox);
}

void grader_run(struct sandbox *sandbox)
{
    if (sandbox->slot.record->ending || grader_of(sandbox)->stage != GATHERING)
        return;
    const Dsec__V1__GradeSpec *spec = sandbox->slot.record->plan->grading->spec;
    SCOPED_MEMORY ProtobufCBinaryData *arguments = list_of(spec->argv, spec->n_argv);
    SCOPED_MEMORY ProtobufCBinaryData *variables = list_of(spec->env, spec->n_env);
    Dsec__V1__CommandSpec command = DSEC__V1__COMMAND_SPEC__INIT;
    command.argv = arguments;
    command.n_argv = spec->n_argv;
    command.script = bytes_of(spec->script);
    command.cwd = bytes_of(spec->cwd);
    command.env = variables;
    command.n_env = spec->n_env;
    command.user = spec->user;
    Dsec__V1__CommandRun run = DSEC__V1__COMMAND_RUN__INIT;
    run.command = &command;
    run.timeout_ms = spec->timeout_ms;
    run.max_output_bytes = spec->max_output;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.id = COMMAND_ID;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_RUN;
    request.run = &run;
    ask(sandbox, &request, on_result);
}

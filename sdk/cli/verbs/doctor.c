/* dsec doctor. */
#include "sdk/cli/verbs/doctor.h"
#include "common/base/buffer.h"
#include "common/base/text.h"
#include "common/host/host.h"
#include "common/host/machines.h"
#include "sdk/c/settings.h"
#include "sdk/cli/display.h"
#include "sdk/cli/stack/member.h"
#include "sdk/cli/verbs/verbs.h"

void doctor_note(json_t *findings, const char *name, bool required, const char *cause,
                 const char *cure)
{
    const char *trouble = required ? "failed" : "warning";
    (void)json_array_append_new(findings, json_pack("{s:s, s:s, s:o?, s:s?}", "check", name,
                                                    "state", cause ? trouble : "ok", "cause",
                                                    cause ? json_string(cause) : NULL, "cure",
                                                    cause ? cure : NULL));
}

/* The stack's settings, if this user can read them. */
static int load_settings(const char *home, struct config **ret, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = stack_settings_file(home);
    return config_load(path && access(path, R_OK) == 0 ? path : NULL, ret, err);
}

static void examine_host(json_t *findings, const char *home, bool as_node)
{
    struct dsec_error err;
    SCOPED(config_free) struct config *config = NULL;
    bool disk_limits =
        load_settings(home, &config, &err) < 0 || config_flag(config, "container.disk_limits");
    for (const struct host_check *check = host_checks; check->name; check++) {
        bool passed = check->run(check->subject, &err) == 0;
        doctor_note(findings, check->name, as_node && host_check_is_required(check, disk_limits),
                    passed ? NULL : err.text, check->cure);
    }
}

static void examine_machines(json_t *findings, const char *home)
{
    static const char *const accelerators[] = {[ACCELERATOR_UNKNOWN] = "accelerator: not yet known",
                                               [ACCELERATOR_KVM] = "accelerator: KVM",
                                               [ACCELERATOR_EMULATION] = "accelerator: emulation"};
    struct dsec_error err;
    SCOPED(config_free) struct config *config = NULL;
    SCOPED_MEMORY char *program = NULL;
    if (load_settings(home, &config, &err) < 0 || machines_find_qemu(config, &program, &err) < 0 ||
        machines_check_guest(config, &err) < 0) {
        doctor_note(findings, "virtual machines", false, err.text,
                    "install QEMU, and run `sudo dsec setup kernel`");
        return;
    }
    doctor_note(findings, "virtual machines", false, NULL, NULL);
    const char *why = NULL;
    enum accelerator accelerator = machines_accelerator(config, &why);
    doctor_note(
        findings, accelerators[accelerator], false, accelerator == ACCELERATOR_KVM ? NULL : why,
        accelerator == ACCELERATOR_EMULATION ? "use a host with working KVM, which is much faster"
                                             : NULL);
}

/* Returns whether there is a stack. */
static bool examine_stack(json_t *findings, const char *home)
{
    struct dsec_error err;
    SCOPED(stack_free) struct stack *stack = NULL;
    if (stack_open(home, &stack, &err) < 0) {
        doctor_note(findings, "stack", err.code != DSEC_NOT_FOUND, err.text, NULL);
        return false;
    }
    SCOPED_BUFFER dead = {0};
    for (size_t i = 0; i < stack->member_count; i++)
        if (!member_is_running(&stack->members[i]))
            buffer_format(&dead, "%s%s",
                          dead.size ? ", " : "not running: ", stack->members[i].name);
    doctor_note(findings, "stack", true, (const char *)dead.data,
                "run `sudo dsec up`; logs/ in the stack's folder says why");
    return true;
}

static bool examine_call(json_t *findings, const char *name, struct dsec_call *call,
                         const char *cure)
{
    struct dsec_error err;
    int status = dsec_call_wait(call, 2 * DOCTOR_PATIENCE_MS, &err);
    const char *cause = status < 0 ? err.text : NULL;
    doctor_note(findings, name, true, status == DSEC_PENDING ? "there was no answer" : cause, cure);
    return status == 0;
}

static void examine_client(json_t *findings, struct invocation *call)
{
    struct dsec_error err;
    const struct dsec_client_options *options =
        DSEC_OPTIONS(client, .home = option_text(call, "home"), .retry_ms = DOCTOR_PATIENCE_MS);
    SCOPED(config_free) struct config *config = NULL;
    int status = settings_load(options, &config, &err);
    if (status == 0 && !doctor_examine_tls(findings, config))
        return;
    status = status ?: dsec_client_new(options, &call->client, &err);
    doctor_note(findings, "client settings", true, status < 0 ? err.text : NULL,
                "point DSEC_CONFIG at what `dsec client-config` prints");
    if (status < 0)
        return;
    SCOPED_CALL listing = dsec_list(call->client, "nodes", NULL);
    json_auto_t *nodes = NULL;
    if (examine_call(findings, "views", listing,
                     "check that the projector and Postgres run, and auth.token") &&
        result_json(listing, &nodes, &err) == 0)
        doctor_examine_nodes_tls(findings, config, nodes);
    SCOPED_CALL opening = dsec_events(call->client, NULL);
    if (dsec_call_wait(opening, 2 * DOCTOR_PATIENCE_MS, &err) == 0) {
        SCOPED(dsec_stream_free) struct dsec_stream *events = dsec_call_take_stream(opening);
        dsec_call_free(opening);
        opening = dsec_stream_read(events);
    }
    (void)examine_call(findings, "log", opening, "check that Kafka runs, and kafka.brokers");
}

static void print_finding(const json_t *finding)
{
    printf("%-8s %s", json_string_value(json_object_get(finding, "state")),
           json_string_value(json_object_get(finding, "check")));
    const json_t *cause = json_object_get(finding, "cause");
    const json_t *cure = json_object_get(finding, "cure");
    SCOPED_MEMORY char *text = display_cell(cause, sizeof((struct dsec_error *)NULL)->text);
    printf("%s%s\n", json_is_string(cause) ? ": " : "", json_is_string(cause) ? text : "");
    if (json_is_string(cure))
        printf("         To mend it, %s.\n", json_string_value(cure));
}

static int run_doctor(struct invocation *call, struct dsec_error *err)
{
    (void)err;
    json_auto_t *findings = json_array();
    bool host_only = option_text(call, "host");
    bool remote =
        (getenv("DSEC_CONFIG") || getenv("DSEC_GATEWAY_URL")) && !option_text(call, "home");
    const char *home = stack_home(option_text(call, "home"));
    /* To someone who is only a client, what a node would lack is no failure. */
    examine_host(findings, home, host_only || (geteuid() == 0 && !remote));
    examine_machines(findings, home);
    if (!host_only && (remote || stack_is_installed_host(home) || examine_stack(findings, home)))
        examine_client(findings, call);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        bool failed = text_equal(json_string_value(json_object_get(finding, "state")), "failed");
        call->exit_code |= failed;
        if (!option_text(call, "json") && (failed || !option_text(call, "quiet")))
            print_finding(finding);
    }
    if (option_text(call, "json"))
        display_json(findings);
    return 0;
}

static const struct option_spec doctor_options[] = {
    {"host", 0, NULL, "only check that this host can be a node"},
    {"quiet", 'q', NULL, "only print what failed"},
    {0},
};

const struct verb doctor_verbs[] = {
    {"doctor", "", "Say what this host and this client can do, and how to mend the rest",
     .options = {doctor_options, json_option}, .run = run_doctor},
    {0},
};

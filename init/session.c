#include "init/session.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "init/state.h"

/* The shell's four descriptors lie out of users' way in bash. Other shells know only one digit. */
enum { SCRIPT_FD, INPUT_FD, STATUS_FD, STDERR_FD };
#define BASH_FD_BASE 60
#define SH_FD_BASE 6

/* A shell that waits for a child ignores SIGINT unless the child dies of that, and goes on to its
 * next command. Such a shell is sent this signal, whose trap interrupts it after the wait. No other
 * is: bash 5.2 crashes on that trap while it waits for input, and can while it parses. */
#define ABORT_SIGNAL 63
/* Each pair of steps takes twice as long as the last: about 16 s in all. */
#define INTERRUPTS_MAX 24
#define INTERRUPT_DELAY_MS 2
/* How often a signal is put off, for that delay each, while the shell runs. */
#define DEFERRALS_MAX 500
#define STATUS_BYTES_MAX 4096

/* Prompts and job notices go to the shell's own stderr, so that is /dev/null and commands get
 * another. BusyBox prompts on stdout, so sh does the same with that, through descriptor 5. */
static const char launcher[] =
    "if [ -n \"$BASH_VERSION\" ]; then exec 60<&6 61<&7 62>&8 63>&2 6<&- 7<&- 8>&- 2>&9 9>&-;"
    " exec -a bash \"$BASH\" --norc --noprofile --noediting +H +o history -i; fi;"
    " exec 5>&2 2>&9 9>&5 5>&1 >&2; exec /bin/sh -i";

__attribute__((format(printf, 2, 3))) static void say(struct session *session, const char *format,
                                                      ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    feed_add(&session->process->input, line, size, false);
}

static int fd_base(const struct session *session)
{
    return session->bash ? BASH_FD_BASE : SH_FD_BASE;
}

/* An interrupt may swallow the start of a line, so what is left of this one must be harmless. */
static void ask_status(struct session *session)
{
    session->idle = false;
    say(session, "\n\\command echo %" PRIu64 " $? >&%d\n", ++session->sequence,
        fd_base(session) + STATUS_FD);
}

static bool kill_command(struct session *session)
{
    const struct process *process = session->process;
    return mark_kill(process->init->proc_fd, (struct mark_range){session->mark, session->mark},
                     process->pid);
}

/* Whether the shell sleeps with our question unread, and so not in a wait for input. A shell that
 * sleeps is stopped, so that the answer holds until SIGCONT. */
static bool is_held_in_a_wait(const struct process *process)
{
    int unread = 0;
    return mark_state(process->init->proc_fd, process->pid) == 'S' &&
           kill(process->pid, SIGSTOP) == 0 &&
           ioctl(process->input.watch.fd, FIONREAD, &unread) == 0 && unread > 0;
}

static void signal_shell(struct session *session)
{
    const struct process *process = session->process;
    bool waits = session->interrupts % 4 == 2 && is_held_in_a_wait(process);
    session->sequence++; /* An answer under way may precede the signal. */
    (void)kill(process->pid, waits ? ABORT_SIGNAL : SIGINT);
    (void)kill(process->pid, SIGCONT);
    if (waits)
        (void)kill_command(session);
}

/* A shell that runs may be busy with the last signal, or with its answer. Another signal then can
 * leave a piece of the answer in the command's output. */
static bool defer_signal(struct session *session)
{
    const struct process *process = session->process;
    if (session->interrupts == 0 || session->deferrals >= DEFERRALS_MAX)
        return false;
    char state = mark_state(process->init->proc_fd, process->pid);
    if (state != 'R' && state != 'D')
        return false;
    session->deferrals++;
    timer_start(&process->init->loop, &session->timer, INTERRUPT_DELAY_MS);
    return true;
}

static void on_timer(void *owner)
{
    struct session *session = owner;
    struct process *process = session->process;
    if (process->child.pid == 0)
        return;
    if (session->interrupts >= INTERRUPTS_MAX) {
        process_kill(process);
        return;
    }
    /* Signal and question take turns, since an interrupt discards what the shell has just read. */
    if (session->interrupts % 2 == 1)
        ask_status(session);
    else if (defer_signal(session))
        return;
    else
        signal_shell(session);
    timer_start(&process->init->loop, &session->timer,
                INTERRUPT_DELAY_MS << session->interrupts++ / 2);
}

void session_interrupt(struct session *session)
{
    if (session->interrupts == 0)
        on_timer(session);
}

static void take_status(struct session *session, const char *line)
{
    char *rest = NULL;
    if (session->idle || strtoull(line, &rest, 10) != session->sequence)
        return;
    if (session->interrupts > 0 && kill_command(session)) {
        /* The shell is back. It is asked again until the rest is gone too. */
        session->interrupts |= 1;
        return;
    }
    if (session->sequence == 0)
        session->bash = strchr(rest, '.');
    session->exit_code = session->sequence == 0 ? 0 : (uint8_t)strtoul(rest, NULL, 10);
    session->idle = true;
    session->interrupts = session->deferrals = 0;
    timer_stop(&session->process->init->loop, &session->timer);
    (void)!ftruncate(session->input_fd, 0);
}

static void on_status(void *owner)
{
    struct session *session = owner;
    struct queue *text = &session->status_text;
    ssize_t got = queue_read(text, session->status.fd, STATUS_BYTES_MAX);
    if (got == 0)
        watch_close(&session->process->init->loop, &session->status);
    for (uint8_t *end; text->size > 0 && (end = memchr(text->data, '\n', text->size));) {
        *end = '\0';
        take_status(session, (const char *)text->data);
        queue_cut(text, 0, end + 1 - text->data);
    }
    if (text->size == 0 || text->size > STATUS_BYTES_MAX)
        queue_clear(text);
    session->changed(session->owner);
}

static void on_process(void *owner)
{
    struct session *session = owner;
    if (session->process->state == PROCESS_ENDED)
        session->changed(session->owner);
}

static int launch(struct init *init, struct session *session, const Dsec__V1__ShellOpen *options,
                  struct dsec_error *err)
{
    if (session->script_fd < 0 || session->input_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "memfd_create");
    SCOPED_FD status_fd = -1;
    if (child_pipe(false, &session->status.fd, &status_fd, err) < 0)
        return dsec_error_code(err);
    Dsec__V1__CommandSpec command = DSEC__V1__COMMAND_SPEC__INIT;
    command.script = (ProtobufCBinaryData){sizeof launcher - 1, (uint8_t *)launcher};
    command.cwd = options->cwd;
    command.env = options->env;
    command.n_env = options->n_env;
    command.user = options->user;
    struct process_plan plan = {
        .command = &command,
        .tail_bytes = STATUS_BYTES_MAX, /* Of why it could not start. */
        .extra_fds = {{session->script_fd, SH_FD_BASE + SCRIPT_FD},
                      {session->input_fd, SH_FD_BASE + INPUT_FD},
                      {status_fd, SH_FD_BASE + STATUS_FD},
                      {init->null_fd, SH_FD_BASE + STDERR_FD}},
        .extra_fd_count = 4,
        .changed = on_process,
        .owner = session,
    };
    return process_new(init, &plan, &session->process, err);
}

static void release(struct init *init, struct session *session)
{
    timer_stop(&init->loop, &session->timer);
    watch_close(&init->loop, &session->status);
    queue_clear(&session->status_text);
    fd_release(&session->script_fd);
    fd_release(&session->input_fd);
    process_free(session->process);
    free(session);
}

int session_new(struct init *init, const Dsec__V1__ShellOpen *options, void (*changed)(void *),
                void *owner, struct session **ret, struct dsec_error *err)
{
    struct session *session = memory_new(1, sizeof *session);
    *session = (struct session){
        .script_fd = memfd_create("command", MFD_CLOEXEC),
        .input_fd = memfd_create("stdin", MFD_CLOEXEC),
        .status = {.fd = -1, .ready = on_status, .owner = session},
        .timer = {.due = on_timer, .owner = session},
        .changed = changed,
        .owner = owner,
    };
    if (launch(init, session, options, err) < 0) {
        release(init, session);
        return dsec_wrap(err, "start a shell");
    }
    meter_drop(init, &session->process->meter); /* Its commands are measured, each by itself. */
    session->mark = session->process->marks.highest;
    watch_set(&init->loop, &session->status, EPOLLIN);
    say(session,
        "unset HISTFILE TMOUT; trap '\\command kill -INT $$' %d\n"
        "if [ -n \"$BASH_VERSION\" ]; then eval 'echo 0 . >&%d'; else echo 0 >&%d; fi\n",
        ABORT_SIGNAL, BASH_FD_BASE + STATUS_FD, SH_FD_BASE + STATUS_FD);
    *ret = session;
    return 0;
}

void session_free(struct session *session)
{
    if (session)
        release(session->process->init, session);
}

static int fill(int fd, ProtobufCBinaryData content, struct dsec_error *err)
{
    if (ftruncate(fd, 0) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return dsec_fail(err, DSEC_OS, errno, "hand the command to the shell");
    return file_write_fd(fd, content.data, content.len, err);
}

int session_send(struct session *session, const Dsec__V1__ShellRun *run, struct dsec_error *err)
{
    if (fill(session->script_fd, run->script, err) < 0 ||
        fill(session->input_fd, run->stdin_data, err) < 0)
        return dsec_error_code(err);
    mark_set(session->process->pid, --session->mark);
    int base = fd_base(session);
    /* The first part restores $?, which asking for the status has changed. */
    if (session->exit_code != 0)
        say(session, "(\\command exit %d) && :; ", session->exit_code);
    say(session, "\\. /proc/self/fd/%d </proc/self/fd/%d 2>&%d %d>&- %d>&-", base + SCRIPT_FD,
        base + INPUT_FD, base + STDERR_FD, base + STDERR_FD, base + STATUS_FD);
    if (!session->bash)
        say(session, " >&5 5>&-");
    ask_status(session);
    return 0;
}

/* To start, freeze or die, a sandbox's own processes must run. Best-effort ones do not while others
 * use every CPU, so their class is lent a little for as long as such an action is overdue. */
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/lifecycle/container/hierarchy.h"
#include "services/lifecycle/sandbox/sandbox.h"

enum { TURN_US = 500 * 1000 };

/* An action is overdue once it has lasted through a whole turn. */
struct loan {
    struct event *timer;
    uint64_t turn;
    unsigned actions, of_this_turn, of_last_turn;
    bool is_lent;
    uint64_t count;
};

static void review(struct node *node)
{
    struct loan *loan = node->loan;
    struct dsec_error err;
    bool is_needed = loan->actions > loan->of_this_turn + loan->of_last_turn;
    if (is_needed != loan->is_lent && hierarchies_lend_cpu(node->cgroups, is_needed, &err) < 0) {
        log_warning("%s", err.text);
    } else {
        loan->count += is_needed && !loan->is_lent;
        loan->is_lent = is_needed;
    }
    if ((loan->actions > 0 || loan->is_lent) && !evtimer_pending(loan->timer, NULL))
        (void)evtimer_add(loan->timer, &(struct timeval){.tv_usec = TURN_US});
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct loan *loan = ((struct node *)context)->loan;
    loan->turn++;
    loan->of_last_turn = loan->of_this_turn;
    loan->of_this_turn = 0;
    review(context);
}

void loan_begin_action(struct sandbox *sandbox)
{
    struct loan *loan = sandbox->node->loan;
    if (sandbox->action_turn || !text_equal(sandbox->slot.record->plan->spec->qos, "best_effort"))
        return;
    sandbox->action_turn = loan->turn;
    loan->actions++;
    loan->of_this_turn++;
    review(sandbox->node);
}

void loan_end_action(struct sandbox *sandbox)
{
    struct loan *loan = sandbox->node->loan;
    if (!sandbox->action_turn)
        return;
    loan->actions--;
    loan->of_this_turn -= sandbox->action_turn == loan->turn;
    loan->of_last_turn -= sandbox->action_turn == loan->turn - 1;
    sandbox->action_turn = 0;
    review(sandbox->node);
}

void loan_open(struct node *node)
{
    struct loan *loan = node->loan = memory_new(1, sizeof *loan);
    loan->turn = 1;
    loan->timer = evtimer_new(node->service->loop, on_turn, node);
    const struct metric rows[] = {
        COUNTER("best_effort_loans", &loan->count,
                "Times that best-effort sandboxes were lent CPU time to start, pause or end."),
        {0},
    };
    metrics_add(node->service->metrics, "node", rows);
}

void loan_close(struct node *node)
{
    struct dsec_error ignored; /* The next lifecycle sets it too. */
    if (!node->loan)
        return;
    if (node->loan->is_lent)
        (void)hierarchies_lend_cpu(node->cgroups, false, &ignored);
    event_free(node->loan->timer);
    free(pointer_move(&node->loan));
}

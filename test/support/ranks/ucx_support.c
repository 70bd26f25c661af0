/* What the suite must know of UCX. */
#include "test/support/ranks/rank.h"

#include "opal/util/text.h"

void prepare_for_ucx(void) {
    setenv("UCX_TLS", "self,sm,tcp", false);
    setenv("UCX_NET_DEVICES", "lo", true);
    setenv("UCX_LOG_LEVEL", "fatal", false); /* it calls each dead peer an error */
    setenv("UCX_MEM_EVENTS", "no", false);   /* its hooks on mmap() crash under TSan */
}

/* UCX 1.13 fails one of four assertions,
 * now and then, when a peer ends while UCX is connecting to it. Nothing above UCX can prevent that,
 * so these four are a skip in a scenario where a peer ends. Anything else is a failure. */
void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                            const char *format, ...) {
    char text[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(text, format);
    bool known = strstr(text, "wireup_ep->pending_count == 0") || strstr(text, "got REP message") ||
                 strstr(text, "ep->conn_state != UCT_TCP_EP_CONN_STATE_CLOSED") ||
                 strstr(text, "`!(ep->flags & UCT_TCP_EP_FLAG_CTX_TYPE_TX)'");
    if (known && me.plan->flags & (KILLS | LEAVES))
        rank_skip(
            "UCX aborted over a peer that ended while connecting; docs/reference/ucx.md says so");
    rank_fail("UCX aborts at %s:%u, in %s(): %s", file, line, function, text);
}

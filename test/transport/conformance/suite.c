/* What every transport must pass; docs/internals/transport-tests.md tells how to run a part of it.
 */
#include "test/support/ranks/rank.h"

extern const scenario message_scenarios[], request_scenarios[], bsend_scenarios[],
    matching_scenarios[], waiting_scenarios[], thread_scenarios[], fault_scenarios[],
    peer_scenarios[], guest_scenarios[], model_scenarios[], backlog_scenarios[],
    descriptor_scenarios[], growth_scenarios[], contention_scenarios[], sm_scenarios[],
    sm_crowd_scenarios[];
extern const scenario group_scenarios[], group_reduction_scenarios[], group_fault_scenarios[];
extern const scenario piece_scenarios[], queue_scenarios[];
extern const scenario server_scenarios[], restart_scenarios[], interrupt_scenarios[],
    snapshot_scenarios[];

extern const scenario operation_model_scenarios[], in_callback_scenarios[];
extern const scenario am_message_scenarios[], am_flood_scenarios[], am_ending_scenarios[],
    rma_access_scenarios[], rma_atomic_scenarios[], rma_key_scenarios[], rma_signal_scenarios[],
    rma_ending_scenarios[];

const scenario *const scenario_lists[] = {
    message_scenarios,     request_scenarios,   piece_scenarios,
    queue_scenarios,       bsend_scenarios,     matching_scenarios,
    waiting_scenarios,     thread_scenarios,    fault_scenarios,
    peer_scenarios,        guest_scenarios,     am_message_scenarios,
    am_flood_scenarios,    am_ending_scenarios, rma_access_scenarios,
    rma_atomic_scenarios,  rma_key_scenarios,   rma_signal_scenarios,
    rma_ending_scenarios,  group_scenarios,     group_reduction_scenarios,
    group_fault_scenarios, model_scenarios,     backlog_scenarios,
    descriptor_scenarios,  growth_scenarios,    contention_scenarios,
    sm_scenarios,          sm_crowd_scenarios,  operation_model_scenarios,
    in_callback_scenarios, server_scenarios,    restart_scenarios,
    interrupt_scenarios,   snapshot_scenarios,  NULL};

/* The example itself, as a function that a rank can run. */
int kv_server_main(void);
#define main kv_server_main
#include "examples/kv_server.c" // NOLINT(bugprone-suspicious-include)

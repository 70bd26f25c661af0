/* Ways to look at the calling process, and to put it and its later children in a hard place. Those
 * that return a text give NULL on success, and else why it cannot be done here. */
#ifndef OPAL_TEST_PROCESS_H
#define OPAL_TEST_PROCESS_H

#include <stdbool.h>

/* Counts the entries of a folder of /proc whose numbers pass `test`, which may be NULL. */
int count_entries(const char *path, bool (*test)(int number));
int count_shared_mappings(void);

/* Makes process_vm_readv() and process_vm_writev() fail, as a container's filter does. */
void forbid_process_vm(void);

/* A network that has only loopback, and no socket but the test's own. */
const char *confine_network(void);

/* A private /dev/shm, mounted with the given tmpfs options, and no System V segments. */
const char *confine_shared_memory(const char *options);

const char *confine_to_one_core(void);

#endif

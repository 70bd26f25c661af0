/* What opal_info asks of the system: system_posix.c and system_windows.c each provide all of it. */
#ifndef OPAL_TOOLS_INFO_SYSTEM_H
#define OPAL_TOOLS_INFO_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

/* The columns of the terminal on standard output, or 0 if there is none. */
int info_terminal_width(void);

bool info_host_name(char *name, size_t size);

/* Takes a variable out of the environment. */
bool info_unset(const char *name);

#endif

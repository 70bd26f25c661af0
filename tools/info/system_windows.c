#include "tools/info/system.h"

#include <stdlib.h>
#include <windows.h>

int info_terminal_width(void) {
    CONSOLE_SCREEN_BUFFER_INFO console;
    if (!GetConsoleScreenBufferInfo(GetStdHandle(STD_OUTPUT_HANDLE), &console))
        return 0;
    /* A line that fills the last column is followed by an empty one. */
    return console.srWindow.Right - console.srWindow.Left;
}

bool info_host_name(char *name, size_t size) {
    DWORD room = (DWORD)size;
    return GetComputerNameExA(ComputerNameDnsHostname, name, &room);
}

bool info_unset(const char *name) {
    return _putenv_s(name, "") == 0;
}

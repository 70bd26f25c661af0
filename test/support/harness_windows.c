#include "test/support/harness.h"
#include "test/support/windows_process.h"

#include "opal/util/os.h"

#include <stdio.h>

bool test_folder_make(char *path, size_t size) {
    char temporary[MAX_PATH + 1];
    uint64_t random;
    if (!GetTempPathA(sizeof temporary, temporary) || opal__os_random(&random, sizeof random))
        return false;
    snprintf(path, size, "%slibopal-test.%" PRIx64, temporary, random);
    return _mkdir(path) == 0;
}

void test_folder_remove(const char *path) { // NOLINT(misc-no-recursion): folders nest
    char inner[MAX_PATH * 2];
    snprintf(inner, sizeof inner, "%s\\*", path);
    WIN32_FIND_DATAA entry;
    HANDLE search = FindFirstFileA(inner, &entry);
    if (search == INVALID_HANDLE_VALUE)
        return;
    do {
        snprintf(inner, sizeof inner, "%s\\%s", path, entry.cFileName);
        if (!(entry.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY))
            DeleteFileA(inner);
        else if (strcmp(entry.cFileName, ".") != 0 && strcmp(entry.cFileName, "..") != 0)
            test_folder_remove(inner);
    } while (FindNextFileA(search, &entry));
    FindClose(search);
    RemoveDirectoryA(path);
}

HANDLE test_process_start(const char *variable, const char *value) {
    char program[MAX_PATH];
    STARTUPINFOA startup = {.cb = sizeof startup};
    PROCESS_INFORMATION process;
    ck_assert(GetModuleFileNameA(NULL, program, sizeof program));
    ck_assert(SetEnvironmentVariableA(variable, value));
    if (!CreateProcessA(program, NULL, NULL, NULL, TRUE, 0, NULL, NULL, &startup, &process))
        ck_abort_msg("cannot start %s: error %lu", program, GetLastError());
    SetEnvironmentVariableA(variable, NULL);
    CloseHandle(process.hThread);
    return process.hProcess;
}

DWORD test_process_wait(HANDLE process, unsigned seconds) {
    DWORD status = EXIT_FAILURE;
    if (WaitForSingleObject(process, seconds * 1000) == WAIT_OBJECT_0)
        GetExitCodeProcess(process, &status);
    else
        TerminateProcess(process, status);
    CloseHandle(process);
    return status;
}

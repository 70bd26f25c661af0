#!/bin/bash
# opal_top with workers that misbehave, with few descriptors, and with another user.
. "$SOURCE/test/tools/top_support.sh"
needs python3

check() {
    beside python3 -B "$SOURCE/test/tools/mock_workers.py" "$@"
}
check replies
check descriptors
check live
check counters
check second
if can_json; then check text json; else check text plain; fi
if python3 -c 'import os; assert os.getuid() == 0; os.setuid(65534)' 2>/dev/null; then
    start server "$HANG" server
    shows server listening
    check user "${started[server]}"
else
    skip_part "another user: only root can become one"
fi
all_pass

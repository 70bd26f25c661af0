#include "tools/info/info.h"

opal_status info_segments(const info_run *run) {
    (void)run;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "this opal_info was built without --segments");
}

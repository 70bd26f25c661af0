#include "mca/base/entry.h"

#include "mca/base/files.h"
#include "mca/base/instance.h"
#include "mca/base/plugins.h"
#include "mca/base/settings.h"
#include "mca/base/turn.h"

opal_status opal__context_enter(opal_context *context) {
    opal__context_lock(context);
    if (!context->started && !context->arena.exhausted) {
        context->started = true;
        opal__settings_index(context);
        opal__files_read(context);
        opal__plugins_scan(context, false);
        opal__instances_update(context);
    }
    return context->arena.exhausted ? OPAL_ERR_NO_MEMORY : OPAL_OK;
}

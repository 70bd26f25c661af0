# Deletes from these headers what a later release has dropped on purpose.

# What the frozen headers have and today's lack on purpose. CHANGELOG.md gives each upgrade step.
/^#ifndef OPAL_TRANSPORT_COMPONENT_H/,$d

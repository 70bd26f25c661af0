# What the frozen headers have and today's lack on purpose. CHANGELOG.md gives each upgrade step.
/OPAL_ROSTER_SIZE = /d
/(\*roster)/d

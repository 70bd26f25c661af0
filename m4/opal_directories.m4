# OPAL_CHECK_DIRECTORIES
#
# Refuses now the directory names that Libtool or make would split or misread halfway through.
AC_DEFUN([OPAL_CHECK_DIRECTORIES], [
for directory in "$prefix" "$exec_prefix" "$bindir" "$libdir" "$libexecdir" "$includedir" \
    "$datarootdir" "$datadir" "$sysconfdir" "$(pwd)"; do
    AS_CASE([$directory], [*[[\ \	\'\"\`\\\#\&\|\;,]]*],
            [AC_MSG_ERROR([Libtool cannot build or install in "$directory", which has a blank or a
character special to the shell. Use a plainer name: the installation can be moved there afterwards.])])
done
])

# OPAL_BUILT_IN(DEFAULT, OTHERS, PLUGINS)
#
# Handles --enable-mca-static. DEFAULT and OTHERS list, as FRAMEWORK-NAME, the components that are
# built in when no list is given and those that may be too. PLUGINS is no if none can be loaded.
# Substitutes BUILT_IN, a list of FRAMEWORK_NAME.
AC_DEFUN([OPAL_BUILT_IN], [
AC_ARG_ENABLE([mca-static],
              [AS_HELP_STRING([--enable-mca-static@<:@=LIST@:>@],
                              [build components into the library: FRAMEWORK-NAME or FRAMEWORK, with
                               commas (default: all that have no dependency)])],
              [], [AS_IF([test "$3" = no], [enable_mca_static=yes])])
AS_CASE([$enable_mca_static], [yes], [wanted="$1"], [no], [wanted=],
        [wanted=$(echo "$enable_mca_static" | tr ,/ ' -')])

chosen=
for item in $wanted; do
    AS_CASE([$item], [transport-ucx],
            [AC_MSG_ERROR([transport-ucx cannot be built in: loading UCX sets signal handlers])])
    matches=
    for component in $1 $2; do
        AS_CASE([$component], ["$item" | "$item"-*], [matches="$matches $component"])
    done
    AS_IF([test -z "$matches"],
          [AC_MSG_ERROR([--enable-mca-static: this build has no $item; it has $1 $2])])
    chosen="$chosen$matches"
done
chosen=$(echo $(printf '%s\n' $chosen | sort -u))
AS_IF([test "$3,$chosen" = no,],
      [AC_MSG_ERROR([with no plugins and none built in, libopal would have no components])])

AC_SUBST([BUILT_IN], [$(echo "$chosen" | tr - _)])
OPAL_SUMMARY([built-in components], [${chosen:-none}])
AS_IF([test "$3" = yes], [state=yes],
      [state="no: components that are not built in are left out"])
OPAL_SUMMARY([plugins], [$state])
])

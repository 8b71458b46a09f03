#!/bin/sh
# Waits for the end of a pipe, which the system closes even after SIGKILL. Then it kills whatever has the variable $1
# in its environment, since a process can leave its group, and last the group itself.
trap '' HUP INT TERM
exec >&-
read -r _

mark="$1="
everyone='[0-9]*'

# Prints "kill ID" for each marked process, and "again ID" for each that could not be judged: it was born meanwhile,
# or was inside exec, where its environment reads as empty. The fields are those of proc_pid_stat(5), less two.
# shellcheck disable=SC2016 # A program for awk.
judge='
{ id = $0; sub(/\/.*/, "", id) }
/^[0-9]+\/environ:/ { seen[id] = 1; if (index($0, mark)) print "kill", id; next }
!(id in seen) && sub(/.*\) /, "") {
    size = $21; code_start = $24; environment_size = $49 - $48
    if (size > 0 && code_start == 0 || environment_size > 0) print "again", id
}'

# Judges the processes in $suspects, which is a list or a pattern.
# shellcheck disable=SC2086 # The lists are to be split and globbed, and $suspects only split.
sweep() {
    set -f
    environments='' states=''
    for id in $suspects; do
        environments="$environments $id/environ" states="$states $id/stat"
    done
    set +f
    # One reading gives both the mark and, by any first character, the proof that the environment was not empty.
    seen=$(grep -saHoE "$mark|^." $environments)
    set -- $states
    states=$(grep -saH '' "$@")
    printf '%s\n' "$seen" "$states" | awk -v mark="$mark" "$judge"
}

if [ -e /proc/self/environ ] && cd /proc; then
    suspects=$everyone round=0
    # Bounded, as a process can be stuck in the kernel.
    while [ -n "$suspects" ] && [ $((round += 1)) -le 300 ]; do
        [ "$round" -le 3 ] || sleep 0.01
        # shellcheck disable=SC2046 # Pairs of words.
        set -- $(sweep)
        suspects='' killed=''
        while [ $# -gt 1 ]; do
            if [ "$1" = kill ]; then kill -s KILL "$2" && killed=yes; else suspects="$suspects $2"; fi
            shift 2
        done
        # What was killed may just have had a child.
        [ -z "$killed" ] || suspects=$everyone
    done
fi
kill -s KILL 0

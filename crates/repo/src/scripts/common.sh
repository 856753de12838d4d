# Put before the other scripts. Runs in the sandbox, in the workspace, under any POSIX shell.
#
# Lists of paths have one a line, relative to the current folder, with \001 for a newline in a name.
set -eu
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_DIFF_OPTS CDPATH
command -v git >/dev/null || exit 127
export LC_ALL=C
cd -P .

# The home folder outlasts sleep, and is on disk where /tmp may be in memory.
baseline=$HOME/.outboard/baseline
job=$HOME/.outboard/$OUTBOARD_JOB
mkdir -p "$job"
find "$HOME/.outboard" -maxdepth 1 -name 'job-*' -mmin +120 -exec rm -rf {} + 2>/dev/null || :
: >"$job/notes"

workspace=$PWD
# The current folder's path in a patch: empty, or with a final slash.
prefix=${OUTBOARD_PREFIX:-}
tab=$(printf '\t')

fail() {
    echo "$1" >&2
    exit 1
}

to_lines() { tr '\n\0' '\001\n'; }
to_nuls() { tr '\001\n' '\n\0'; }
name_of() { printf '%s' "$1" | tr '\001' '\n'; }

# Puts $1 before each line.
prepend() { text=$1 awk '{ print ENVIRON["text"] $0 }'; }

# Keeps the paths that are (`within`) or are not (`without`) in the list $1, or beneath a `folder/` in it.
within() { match_paths "$1" 1; }
without() { match_paths "$1" 0; }
match_paths() {
    list=$1 awk -v wanted="$2" '
        BEGIN { while ((getline line <ENVIRON["list"]) > 0) listed[line] }
        {
            found = ($0 in listed); above = ""; count = split($0, parts, "/")
            for (i = 1; i < count && !found; i++) { above = above parts[i] "/"; found = (above in listed) }
            if (found == wanted) print
        }'
}

# Prints each path after what `stat` gives for the format $1. The slash marks the end of a name that may hold a newline.
measure() {
    prepend ./ | to_nuls | xargs -0 -r stat -c "$1 %n/" 2>/dev/null |
        awk '{ line = line $0 } /\/$/ { sub(/ \.\//, " ", line); print substr(line, 1, length(line) - 1); line = ""; next } { line = line "\001" }'
}

# Prints the largest of these files, as many as must go for the rest to fit in $1 MB.
over_budget() {
    measure %s | sort -n | awk -v budget="$1" '(sum += $1) > budget * 1048576' | cut -d ' ' -f 2-
}

is_empty_folder() { [ -z "$(ls -A "./$1" 2>/dev/null)" ]; }

# Tells the backend that these paths are of the kind $1.
note() { prepend "$1$tab$prefix" >>"$job/notes"; }

# Prints the first few notes of each kind, and how many more there are.
print_notes() {
    awk -F "$tab" '
        !seen[$0]++ && ++count[$1] <= 20 { print substr($0, 1, 300) }
        END { for (kind in count) if (count[kind] > 20) print "more " kind "\t" (count[kind] - 20) }' "$job/notes"
}

# Runs a command in the subfolder $1, in a subshell, and sets $status. Unlike `||`, this leaves `set -e` in force there.
in_folder() {
    set +e
    (
        set -e
        cd -P "./$(name_of "$1")"
        prefix=$prefix$1/
        shift
        "$@"
    ) </dev/null
    status=$?
    set -e
}

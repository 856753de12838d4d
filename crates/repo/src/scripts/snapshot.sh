# Put before the other scripts. Runs in the sandbox, in the workspace, under any POSIX shell.
set -eu
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_DIFF_OPTS
command -v git >/dev/null || exit 127

# The home folder outlasts sleep, and is on disk where /tmp may be in memory.
baseline=$HOME/.outboard/baseline
job=$HOME/.outboard/$OUTBOARD_JOB
mkdir -p "$job"
find "$HOME/.outboard" -maxdepth 1 -name 'job-*' -mmin +120 -exec rm -rf {} + 2>/dev/null || :
export GIT_WORK_TREE="$PWD" GIT_DIR="$PWD/.git"
check_stat=default

git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false -c core.safecrlf=false \
        -c core.untrackedCache=false -c core.looseCompression=1 -c core.trustctime="${trust_ctime:-true}" \
        -c core.checkStat="$check_stat" "$@"
}

fail() {
    echo "$1" >&2
    exit 1
}

# Works with a new repository in $1, for a workspace that is none.
use_new_repository() {
    export GIT_DIR="$1"
    (unset GIT_WORK_TREE && git init -q --bare --template=)
}

# Writes objects to $1 from now on, while still reading those in $2.
write_objects_to() {
    mkdir -p "$1/info"
    echo "$2" >"$1/info/alternates"
    export GIT_OBJECT_DIRECTORY="$1"
}

# Works on a copy of the index $1, if there is one. Its time tells git which entries to doubt.
copy_index() {
    [ ! -f "$1" ] || cp -p "$1" "$job/index"
    export GIT_INDEX_FILE="$job/index"
}

require_start() {
    git cat-file -e "${OUTBOARD_START:-$(git hash-object -t tree /dev/null)}" 2>/dev/null ||
        fail "the workspace's .git is gone, or no longer holds the commit that the session started from"
}

# Sets $tree to the workspace as it is now, unless new and changed files take more than $1 MB.
snapshot() {
    git ls-files -v | sed -n 's/^[a-z] //p' | git update-index --no-assume-unchanged --stdin
    git update-index -q --unmerged --refresh >/dev/null || :
    # Git skips the files of a repository in a subfolder, unless the index has an entry there. `add` drops it again.
    entry="100644 $(git hash-object /dev/null)$(printf '\t')"
    for _ in 1 2 3 4 5 6 7 8; do
        git ls-files -o --exclude-standard | sed -n "s|^\(.*/\)\(\"\{0,1\}\)\$|$entry\1.outboard-entry\2|p" >"$job/nested"
        [ -s "$job/nested" ] || break
        git update-index --add --index-info <"$job/nested"
    done
    kilobytes=$(git ls-files -z -o -m --exclude-standard | xargs -0 -r du -lk -- 2>/dev/null |
        awk '{ sum += $1 } END { printf "%d", sum }') || :
    [ "${kilobytes:-0}" -le $(($1 * 1024)) ] ||
        fail "uncommitted files take more than $1 MB; list large generated ones in .gitignore"
    git add -A
    tree=$(git write-tree)
}

# Writes the changes since the start to $job/result, and prints that path.
start=${OUTBOARD_START:-}
case $OUTBOARD_ORIGIN in
repo)
    require_start
    copy_index "$(git rev-parse --git-path index)"
    write_objects_to "$job/objects" "$(git rev-parse --git-path objects)"
    [ -f "$job/index" ] || git read-tree "${start:---empty}"
    ;;
dir)
    if [ ! -f "$baseline/tree" ]; then
        why=$(cat "$baseline/problem" 2>/dev/null) || why="the sandbox had no git"
        fail "the folder's first state could not be recorded: ${why:-it took too long}"
    fi
    start=$(cat "$baseline/tree")
    if [ -f "$baseline/HEAD" ]; then
        export GIT_DIR="$baseline"
    else
        # In a fork, the repository that the baseline draws on is at another path.
        objects=$(git rev-parse --git-path objects)
        [ "$(cat "$baseline/objects/info/alternates")" = "$objects" ] || echo "$objects" >"$baseline/objects/info/alternates"
    fi
    copy_index "$baseline/index"
    write_objects_to "$job/objects" "$baseline/objects"
    ;;
*)
    use_new_repository "$job/git"
    ;;
esac
snapshot 1024
git diff-tree -r -p -M --binary "${start:-$(git hash-object -t tree /dev/null)}" "$tree" >"$job/result"
echo "$job/result"

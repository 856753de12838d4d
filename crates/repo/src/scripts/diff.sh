# Writes the changes since the start to $job/result. Prints that path, and what the patch lacks.
: >"$job/result"
state=$baseline
find_workspace_repository
case $OUTBOARD_ORIGIN in
repo)
    open_scratch "$git_dir/index"
    require_start
    [ -n "$has_lfs" ] || use_lfs pointer
    [ -f "$tmp/index" ] || git read-tree "${OUTBOARD_START:---empty}"
    reread_touched_files "$tmp/index"
    compare "${OUTBOARD_START:-$(empty_tree)}"
    ;;
dir)
    if [ ! -f "$baseline/tree" ]; then
        why=$(cat "$baseline/problem" 2>/dev/null) || why="the sandbox had no git"
        fail "the folder's first state could not be recorded: ${why:-it took too long}"
    fi
    compare_with_baseline
    ;;
*)
    found_git_dir=$git_dir
    ignore_repository
    open_scratch ''
    git_dir=$found_git_dir
    compare "$(empty_tree)"
    ;;
esac
printf 'result\t%s\n' "$job/result"
print_notes

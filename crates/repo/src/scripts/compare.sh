# Compares the current folder, and each repository in it, with how it began. Appends the patch to $job/result, or with
# $names_only set, notes the paths that differ.

# Compares with the tree or commit $1. The scratch repository must be open.
compare() {
    start=$1
    gitlinks_in_tree "$start" >"$tmp/gitlinks"
    cut -f 2- "$tmp/gitlinks" >"$tmp/gitlink-paths"
    drop_gitlinks "$tmp/gitlink-paths"
    if [ -s "$tmp/gitlinks" ]; then
        # Setting an entry drops the flag of a submodule that a sparse checkout leaves out.
        list ls-files -v -z | sed -n 's/^[Ss] //p' | within "$tmp/gitlink-paths" >"$tmp/sparse"
        set_entries 160000 <"$tmp/gitlinks"
        update_index --skip-worktree <"$tmp/sparse"
    fi
    find_changes enter
    within "$tmp/gitlink-paths" <"$tmp/deleted" >"$tmp/removed"
    if [ -f "$state/began" ]; then
        # Its objects went with it. A gitlink of a baseline is ours, and means nothing to `git apply`.
        note uncompared <"$tmp/removed"
        cat "$state/unrecorded" "$tmp/removed" >"$tmp/skipped"
        note_unrecorded
        skip_changes "$tmp/skipped"
    fi
    add_changes 1024
    tree=$(write_tree)
    note_left_out
    note_other_work "$tree" "$start"
    if [ -n "${names_only:-}" ]; then
        list diff-tree -r -z --name-only "$start" "$tree" | note submodule
    else
        [ -z "$has_lfs" ] || use_lfs_contents
        git diff-tree -r -p -M --binary "$(at_prefix "$start")" "$(at_prefix "$tree")" >"$tmp/patch"
        cat "$tmp/patch" >>"$job/result"
    fi

    gitlinks_in_tree "$tree" >"$tmp/kept"
    while IFS=$tab read -r id path; do
        ! grep -aqFx -e "$path" "$tmp/removed" && grep -aqFx -e "$path" "$tmp/gitlink-paths" || continue
        ! grep -aqFx -e "$path" "$tmp/absent" || continue
        in_folder "$path" compare_nested "$id"
        [ "$status" = 0 ] || printf '%s\n' "$path" | note uncompared
    done <"$tmp/kept"
}

# Compares the repository in the current folder with its first state, or else with the commit $1.
compare_nested() {
    state=$(state_folder)
    find_repository "$PWD"
    if [ -f "$state/tree" ]; then
        compare_with_baseline
        return
    fi
    # Its first state could not be recorded.
    [ ! -f "$baseline/began" ]
    # It is not checked out.
    ! is_empty_folder . || return 0
    open_scratch "$git_dir/index"
    base=$(empty_tree)
    if [ -n "$git_dir" ]; then
        ! has_object "$1" || base=$1
    else
        # Either only its `.git` file was removed, or files were put in the folder of one that was never checked out.
        find "$workspace/.git/modules" -name objects -prune >>"$objects/info/alternates" 2>/dev/null || :
        ls -A >"$tmp/present"
        if git ls-tree -z --name-only "$1" 2>/dev/null | to_lines | grep -aqFx -f "$tmp/present"; then
            base=$1
            use_lfs pointer
        fi
    fi
    [ -f "$tmp/index" ] || git read-tree "$base"
    compare "$base"
}

compare_with_baseline() {
    base=$(cat "$state/tree")
    found_git_dir=$git_dir
    [ ! -f "$state/HEAD" ] || ignore_repository
    if [ -d "$state/info" ] && [ -z "$scope" ]; then
        # This is the fork of a subfolder.
        ignore_repository
        open_scratch ''
        cp "$state/info/exclude" "$state/info/attributes" "$tmp/info"
        cp "$state/info/config" "$tmp/config"
        ! grep -q '^\[filter "lfs"]' "$tmp/config" || use_lfs pointer
        read_objects_from "$state/objects"
        git read-tree "$base"
    else
        open_scratch "$state/index"
        read_objects_from "$state/objects"
        trust_size_and_mtime
        reread_touched_files "$state/tree"
    fi
    # One that the agent made can hold branches and stashes too.
    [ -n "$scope" ] || [ ! -e .git ] || git_dir=$found_git_dir
    compare "$base"
}

# Has git read the files whose ctime is not before the file $1, by setting their entries anew. `mv` and `cp -p` can change
# a file and keep its size and mtime, and git compares ctimes only to the second, if at all.
reread_touched_files() {
    list ls-files -z | measure %Z | awk -v since="$(stat -c %Y "$1")" '$1 >= since' | cut -d ' ' -f 2- |
        prepend "$scope" >"$tmp/touched"
    list ls-files -z -s --full-name | list=$tmp/touched awk '
        BEGIN { while ((getline line <ENVIRON["list"]) > 0) touched[line] }
        substr($0, index($0, "\t") + 1) in touched' >"$tmp/entries"
    to_nuls <"$tmp/entries" | git update-index -z --index-info
}

# Names the files that changed although there is no copy of them to compare with.
note_unrecorded() {
    [ -s "$state/unrecorded" ] || return 0
    cut -d ' ' -f 3- "$state/unrecorded-sizes" >"$tmp/names"
    measure '%s %Y' <"$tmp/names" >"$tmp/sizes"
    {
        grep -avFx -f "$tmp/sizes" "$state/unrecorded-sizes" | cut -d ' ' -f 3-
        prepend ./ <"$tmp/names" | to_nuls | xargs -0 -r sh -c 'find "$@" -newer "$0" -print0 || :' "$state/began" 2>/dev/null |
            to_lines | cut -c 3-
        within "$state/unrecorded" <"$tmp/changed" | without "$tmp/names"
    } | note unrecorded
}

# Puts the content of changed LFS files in $tree, since their objects are nowhere but here. The old side stays a
# pointer, which is what `git apply` sees of the user's file.
use_lfs_contents() {
    git diff-tree -r -z -M100% --diff-filter=AMT --name-only "$start" "$tree" | git check-attr -z --stdin filter | to_lines |
        awk 'NR % 3 == 1 { path = $0 } NR % 3 == 0 && $0 == "lfs" { print path }' >"$tmp/lfs-files"
    [ -s "$tmp/lfs-files" ] || return 0
    # Encoded, this much fits in a patch.
    over_budget 45 <"$tmp/lfs-files" >"$tmp/lfs-large"
    note large <"$tmp/lfs-large"
    while IFS= read -r path; do
        name=$(name_of "$path")
        if grep -aqFx -e "$path" "$tmp/lfs-large"; then
            old=$(git --literal-pathspecs ls-tree --full-tree "$start" -- "$name" | awk '$2 == "blob" { print $1, $3 }')
            if [ -n "$old" ]; then
                printf '%s\t%s\n' "${old#* }" "$path" | set_entries "${old% *}"
            else
                printf '%s\n' "$path" | update_index --force-remove
            fi
        elif [ -f "$name" ] && [ -r "$name" ] && [ ! -L "$name" ]; then
            mode=$(git --literal-pathspecs ls-files -s -- "$name" | cut -c 1-6)
            id=$(git hash-object -w --no-filters -- "$name")
            printf '%s\t%s\n' "$id" "$path" | set_entries "$mode"
        fi
    done <"$tmp/lfs-files"
    tree=$(write_tree)
}

# Prints the id of a tree that holds the tree of $1 at $prefix.
at_prefix() {
    id=$(git rev-parse "$1^{tree}") rest=/$prefix
    while [ "$rest" != / ]; do
        rest=${rest%/}
        id=$(printf '040000 tree %s\t%s\n' "$id" "${rest##*/}" | to_nuls | git mktree -z --missing)
        rest=${rest%/*}/
    done
    echo "$id"
}

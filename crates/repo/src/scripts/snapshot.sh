# Brings the scratch index up to date with the current folder. No single file can make that fail.

# Lists the changes: $tmp/changed, $tmp/deleted, $tmp/ignored and $tmp/unreadable, and in $tmp/nested the repositories
# that the index does not know. With $1 = `enter`, their files are listed as changed instead.
find_changes() {
    # These two flags hide changes. A sparse checkout's files are absent without having been deleted.
    list ls-files -v -z >"$tmp/flags"
    sed -n 's/^[Ss] //p' "$tmp/flags" >"$tmp/sparse"
    sed -n 's/^[a-z] //p' "$tmp/flags" | update_index --no-split-index --no-assume-unchanged
    [ ! -s "$tmp/sparse" ] || update_index --no-skip-worktree <"$tmp/sparse"
    git add --refresh . >/dev/null 2>&1 || :

    : >"$tmp/errors"
    entry=$(git hash-object /dev/null)
    for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do
        git ls-files -z -o -i --directory --exclude-standard 2>/dev/null | to_lines >"$tmp/ignored" &
        list ls-files -z -o --exclude-standard >"$tmp/new" 2>>"$tmp/errors"
        wait $!
        grep -a '/$' "$tmp/new" >"$tmp/nested" && [ "$1" = enter ] || break
        # Git skips the files of a repository in a subfolder, unless the index has an entry there. It counts as deleted below.
        sed "s/.*/$entry$tab&.outboard-entry/" "$tmp/nested" | set_entries 100644
    done

    list diff-files -z --relative --name-status --ignore-submodules=dirty >"$tmp/status" 2>>"$tmp/errors"
    awk 'NR % 2 { status = $0; next } status == "D"' "$tmp/status" >"$tmp/absent"
    without "$tmp/sparse" <"$tmp/absent" >"$tmp/deleted"
    [ ! -s "$tmp/sparse" ] || within "$tmp/sparse" <"$tmp/absent" | update_index --skip-worktree

    sed -n "s/^warning: could not open directory '\(.*\)': .*/\1/p; s/: Permission denied\$//p" "$tmp/errors" |
        from_top >"$tmp/denied"
    grep -a '/$' "$tmp/denied" >"$tmp/unreadable" || :
    without "$tmp/unreadable" <"$tmp/denied" >"$tmp/denied-files"

    # A folder here is a gitlink. What is neither file nor folder is named by `note_special_files`.
    { awk 'NR % 2 { status = $0; next } status != "D"' "$tmp/status" && without "$tmp/nested" <"$tmp/new"; } |
        without "$tmp/absent" | uniq | to_nuls | xargs -0 -r sh -c 'for path; do
            if [ -L "$path" ] || { [ -f "$path" ] && [ -r "$path" ]; }; then printf "+%s\0" "$path"
            elif [ -f "$path" ] || [ ! -e "$path" ]; then printf "!%s\0" "$path"
            fi
        done' sh >"$tmp/list"
    to_lines <"$tmp/list" | sed -n 's/^+//p' >"$tmp/changed"
    to_lines <"$tmp/list" | sed -n 's/^!//p' | cat - "$tmp/denied-files" >>"$tmp/unreadable"
}

# Takes the paths in the list $1 out of the changes.
skip_changes() {
    for changes in "$tmp/changed" "$tmp/deleted"; do
        without "$1" <"$changes" >"$tmp/list"
        mv "$tmp/list" "$changes"
    done
}

# Adds the changes, but for the largest files past $1 MB, which are listed in $tmp/large.
add_changes() {
    over_budget "$1" <"$tmp/changed" >"$tmp/large"
    [ ! -s "$tmp/large" ] || skip_changes "$tmp/large"
    [ ! -s "$tmp/changed" ] || skip_identical_files
    [ ! -s "$tmp/deleted" ] || update_index --force-remove <"$tmp/deleted"
    : >"$tmp/errors"
    [ ! -s "$tmp/changed" ] || add_files "$tmp/changed"
    sed -n 's/^Ignoring path //p' "$tmp/errors" | from_top >>"$tmp/unreadable"
}

# Git takes a file that was committed against its attributes, such as with CRLF, for changed although no byte is.
skip_identical_files() {
    list diff-files -z --relative --diff-filter=M --ignore-submodules 2>/dev/null | list=$tmp/changed awk '
        BEGIN { while ((getline line <ENVIRON["list"]) > 0) changed[line] }
        NR % 2 { id = ($1 == ":" $2 && $2 ~ /^100/) ? $3 : ""; next }
        id != "" && $0 in changed && !/[\001\r]/ { print id " " $0 }' >"$tmp/modified"
    cut -d ' ' -f 2- "$tmp/modified" | prepend "$PWD/" | git hash-object --no-filters --stdin-paths >"$tmp/ids" 2>/dev/null || :
    paste -d ' ' "$tmp/ids" "$tmp/modified" | sed -n 's/^\([0-9a-f]*\) \1 //p' >"$tmp/identical"
    skip_changes "$tmp/identical"
}

# Adds the files in the list $1. Git gives up on all for one that it cannot take, so then each half is tried alone.
add_files() {
    ! update_index --add --remove --replace <"$1" 2>>"$tmp/errors" || return 0
    ! grep -aq 'No space left\|Disk quota' "$tmp/errors" || fail "the sandbox's disk is full"
    half=$(($(wc -l <"$1") / 2))
    if [ "$half" = 0 ]; then
        cat "$1" >>"$tmp/unreadable"
        return
    fi
    head -n "$half" "$1" >"$1.a"
    tail -n "+$((half + 1))" "$1" >"$1.b"
    add_files "$1.a"
    add_files "$1.b"
}

# Makes paths that start at the top of the work tree start at the current folder.
from_top() {
    scope=$scope awk 'substr($0, 1, length(ENVIRON["scope"])) == ENVIRON["scope"] { print substr($0, length(ENVIRON["scope"]) + 1) }'
}

# Prints the id of the current folder's tree.
write_tree() {
    if [ -n "$scope" ] && [ -z "$(git ls-files | head -n 1)" ]; then
        empty_tree
    else
        git write-tree --missing-ok ${scope:+"--prefix=$scope"}
    fi
}

# Makes the files of the repositories that are gitlinks in the index count as plain files, but for those in the list $1.
drop_gitlinks() {
    gitlinks_in_index | cut -f 2- | without "$1" | while IFS= read -r path; do
        is_empty_folder "$(name_of "$path")" || printf '%s\n' "$path"
    done >"$tmp/dropped"
    [ ! -s "$tmp/dropped" ] || update_index --force-remove <"$tmp/dropped"
}

# Names the files that the snapshot lacks.
note_left_out() {
    note unreadable <"$tmp/unreadable"
    note unreadable <"$tmp/nested"
    note large <"$tmp/large"
    gitlinks_in_index | cut -f 2- | sed 's|$|/|' >"$tmp/elsewhere"
    find . -name .git -prune -o ! -type f ! -type d ! -type l -print0 2>/dev/null | to_lines | cut -c 3- |
        without "$tmp/elsewhere" | without "$tmp/ignored" >"$tmp/special"
    if [ -s "$tmp/special" ]; then
        to_nuls <"$tmp/special" | git check-ignore -z --stdin | to_lines >"$tmp/list"
        without "$tmp/list" <"$tmp/special" | note special
    fi
    if [ -f "$state/began" ]; then
        # A `dir` had ignored files of its own. Only those that were written since are work.
        [ ! -s "$tmp/ignored" ] || find . -name .git -prune -o -type f -newer "$state/began" -print0 2>/dev/null |
            to_lines | cut -c 3- | without "$tmp/elsewhere" |
            awk '{ print; while (sub(/[^\/]+\/?$/, "") && $0 != "") print }' | sort -u >"$tmp/written"
        grep -aFx -f "$tmp/written" "$tmp/ignored" 2>/dev/null | note ignored
    elif [ ! -f "$state/tree" ]; then
        note ignored <"$tmp/ignored"
    fi
}

# Names the branches, stashes and work trees with work that is neither in the tree $1 nor in the commits $2...
note_other_work() {
    # In a read-only repository they are the user's. So are those that were there at the start.
    [ -w "$git_dir" ] && { [ -f "$state/tips" ] || [ ! -f "$state/tree" ]; } || return 0
    files=$1
    shift
    cut -d ' ' -f 2 "$state/tips" >"$tmp/known" 2>/dev/null || :
    list_tips | while read -r kind id name; do
        ! grep -qx "$id" "$tmp/known" || continue
        if [ "$kind" != stash ]; then
            [ "$kind" = branch ] && branches='' || branches=--branches
            [ -n "$(real_git rev-list --ignore-missing -1 "$id" --not HEAD --remotes $branches "$@" --)" ] || continue
            [ "$(real_git rev-parse "$id^{tree}")" != "$files" ] || continue
        fi
        printf '%s\t%s\n' "$kind" "$name${prefix:+ in $prefix}" >>"$job/notes"
    done
    [ ! -f "$state/tree" ] || return 0
    real_git worktree list --porcelain | sed -n '2,$s/^worktree //p' | while IFS= read -r path; do
        case $path in "$workspace" | "$workspace"/*) continue ;; esac
        [ -z "$(command git -C "$path" status --porcelain 2>/dev/null)" ] || printf 'worktree\t%s\n' "$path" >>"$job/notes"
    done
}

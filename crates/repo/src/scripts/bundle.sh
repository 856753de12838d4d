# Makes a commit of the workspace. Prints its id, the path of a bundle if it is new to the backend, and what it lacks.
# The agent's index, HEAD and branches stay as they are.
state=$baseline names_only=yes
find_workspace_repository
open_scratch "$git_dir/index" "${common_dir:+$common_dir/objects}" clean
require_start
[ -n "$has_lfs" ] || use_lfs clean
head=$(real_git rev-parse -q --verify 'HEAD^{commit}') || head=${OUTBOARD_START:-}
[ -f "$tmp/index" ] || git read-tree "${head:---empty}"
reread_touched_files "$tmp/index"

# Submodules stay gitlinks. Any other repository inside is pushed as its files.
gitlinks_in_tree "${OUTBOARD_START:-$(empty_tree)}" >"$tmp/pinned"
cut -f 2- "$tmp/pinned" >"$tmp/submodules"
git config -z --file .gitmodules --get-regexp '^submodule\..*\.path$' 2>/dev/null | to_lines |
    cut -d "$(printf '\001')" -f 2- >>"$tmp/submodules"
drop_gitlinks "$tmp/submodules"
find_changes enter
add_changes 1024
[ ! -s "$tmp/large" ] || fail "uncommitted files take more than 1024 MB, such as $(tail -n 1 "$tmp/large"); list large generated ones in .gitignore"

# A submodule may move to a commit that came from its remote. Any other change in it cannot be pushed from here.
gitlinks_in_index >"$tmp/gitlinks"
while IFS=$tab read -r id path; do
    pinned=$(path=$path awk -F "$tab" 'substr($0, length($1) + 2) == ENVIRON["path"] { print $1 }' "$tmp/pinned")
    base=${pinned:-$id} submodule=$(name_of "$path")/.git
    if at=$(command git --git-dir="$submodule" rev-parse -q --verify HEAD 2>/dev/null) && [ "$at" != "$pinned" ]; then
        printf '%s\t%s\n' "$at" "$path" | set_entries 160000
        fetched=$(command git --git-dir="$submodule" for-each-ref --count=1 --contains HEAD refs/remotes refs/tags refs/outboard)
        if [ -n "$fetched" ]; then base=$at; fi
    fi
    in_folder "$path" compare_nested "$base"
    [ "$status" = 0 ] || printf '%s\n' "$path" | note uncompared
done <"$tmp/gitlinks"

# A file that was added before LFS tracked it, or past the filter, is in the index as it is.
if git grep -z --cached -L '^oid sha256:' -- ':(attr:filter=lfs)' >"$tmp/raw" 2>/dev/null && [ -s "$tmp/raw" ]; then
    git --literal-pathspecs add --renormalize --ignore-errors --pathspec-from-file="$tmp/raw" --pathspec-file-nul 2>/dev/null || :
fi
tree=$(write_tree)
note_left_out

# If the branch is where an earlier push left it, build on that commit, which the agent's own history may lack.
earlier=$(real_git rev-parse -q --verify "refs/outboard/pushed/${OUTBOARD_TIP:-none}") || earlier=
if [ -z "$earlier" ] || { [ -n "$head" ] && real_git merge-base --is-ancestor "$earlier" "$head"; }; then
    first=$head second=
elif [ -z "$head" ] || real_git merge-base --is-ancestor "$head" "$earlier"; then
    first=$earlier second=
else
    first=$earlier second=$head
fi

if [ -z "$second" ] && [ "$tree" = "$(real_git rev-parse "${first:-$(empty_tree)}^{tree}")" ]; then
    commit=$first
else
    commit=$(printf '%s\n' "$OUTBOARD_MESSAGE" |
        real_git commit-tree --no-gpg-sign ${first:+-p} ${first:+"$first"} ${second:+-p} ${second:+"$second"} "$tree")
fi
note_other_work "$tree" ${commit:+"$commit"} ${OUTBOARD_START:+"$OUTBOARD_START"}

if [ -n "$commit" ] && ! grep -aq "^submodule$tab" "$job/notes" &&
    { [ -z "${OUTBOARD_START:-}" ] || ! real_git merge-base --is-ancestor "$commit" "$OUTBOARD_START"; }; then
    real_git update-ref "refs/outboard/pushed/$commit" "$commit"
    real_git bundle create "$job/result" "refs/outboard/pushed/$commit" ${OUTBOARD_START:+"^$OUTBOARD_START"}
    printf 'head\t%s\nresult\t%s\n' "$commit" "$job/result"
fi
print_notes

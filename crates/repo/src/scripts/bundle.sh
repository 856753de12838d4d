# Makes a commit of the workspace and prints its id, then the path of a bundle if it is new to the backend.
# The agent's index, HEAD and branches stay as they are.
require_start
copy_index "$(git rev-parse --git-path index)"
head=$(git rev-parse -q --verify 'HEAD^{commit}') || head=${OUTBOARD_START:-}
[ -f "$job/index" ] || git read-tree "${head:---empty}"
snapshot 1024

# If the branch is where an earlier push left it, build on that commit, which the agent's own history may lack.
earlier=$(git rev-parse -q --verify "refs/outboard/pushed/${OUTBOARD_TIP:-none}") || earlier=
if [ -z "$earlier" ] || { [ -n "$head" ] && git merge-base --is-ancestor "$earlier" "$head"; }; then
    first=$head second=
elif [ -z "$head" ] || git merge-base --is-ancestor "$head" "$earlier"; then
    first=$earlier second=
else
    first=$earlier second=$head
fi

if [ -n "$first" ] && [ -z "$second" ] && [ "$tree" = "$(git rev-parse "$first^{tree}")" ]; then
    commit=$first
elif [ -z "$first" ] && [ -z "$(git ls-tree "$tree")" ]; then
    fail "the repository and the workspace are both empty"
else
    commit=$(printf '%s\n' "$OUTBOARD_MESSAGE" |
        git commit-tree --no-gpg-sign ${first:+-p} ${first:+"$first"} ${second:+-p} ${second:+"$second"} "$tree")
fi
git update-ref "refs/outboard/pushed/$commit" "$commit"
echo "$commit"

if [ -z "${OUTBOARD_START:-}" ] || ! git merge-base --is-ancestor "$commit" "$OUTBOARD_START"; then
    git bundle create "$job/result" "refs/outboard/pushed/$commit" ${OUTBOARD_START:+"^$OUTBOARD_START"}
    echo "$job/result"
fi

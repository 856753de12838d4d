# Records what a `dir` holds before the agent touches it, writing nothing to it or to its .git.
trap 'rm -rf "$job"' EXIT
[ ! -f "$baseline/tree" ] || exit 0
rm -rf "$baseline"
mkdir -p "$baseline"
exec 2>"$baseline/problem"

if objects=$(git rev-parse --git-path objects 2>/dev/null); then
    copy_index "$(git rev-parse --git-path index)"
    write_objects_to "$baseline/objects" "$objects"
else
    use_new_repository "$baseline"
    copy_index ""
fi
# Owners look different from in here. Comparing only times and sizes saves reading every file.
check_stat=minimal trust_ctime=false
snapshot 256
[ ! -f "$job/index" ] || mv "$job/index" "$baseline/index"
echo "$tree" >"$job/tree"
mv "$job/tree" "$baseline/tree"

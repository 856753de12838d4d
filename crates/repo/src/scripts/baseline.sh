# Records what a `dir` holds before the agent touches it, writing nothing to it or to its repositories.
#
# Each repository in it has a state folder of its own, and is a gitlink in the tree of the one around it.
trap 'rm -rf "$job"' EXIT
[ ! -f "$baseline/tree" ] || exit 0
rm -rf "$baseline"
mkdir -p "$baseline"
exec 2>"$baseline/problem"

record() {
    state=$(state_folder)
    mkdir -p "$state"
    : >"$state/began"
    # Marks a folder that is no repository.
    [ -n "$git_dir" ] || : >"$state/HEAD"
    if [ -n "$git_dir" ]; then list_tips; fi >"$state/tips"
    open_scratch "$git_dir/index" "$state/objects"
    trust_size_and_mtime
    find_changes skip

    # A project of several repositories often ignores them, or the folder that holds them.
    grep -a '/$' "$tmp/ignored" | while IFS= read -r folder; do
        for path in "$folder.git" "$folder"*/.git; do
            if [ -e "$path" ] && [ ! -L "${path%/.git}" ]; then printf '%s\n' "${path%.git}"; fi
        done
    done >>"$tmp/nested"
    add_changes 256
    [ ! -s "$tmp/nested" ] || sed "s|\(.*\)/\$|$entry$tab\1|" "$tmp/nested" | set_entries 160000
    cat "$tmp/large" "$tmp/unreadable" >"$state/unrecorded"
    grep -av '/$' "$state/unrecorded" | measure '%s %Y' >"$state/unrecorded-sizes"
    tree=$(write_tree)
    [ -z "$scope" ] || prepare_for_fork
    gitlinks_in_tree "$tree" >"$tmp/gitlinks"
    [ ! -f "$tmp/index" ] || mv "$tmp/index" "$state/index"
    rm -f "$objects/info/alternates"

    count=0
    while IFS=$tab read -r _ path; do
        in_folder "$path" record_nested 2>/dev/null &
        [ $((count += 1)) -lt 8 ] || { wait && count=0; }
    done <"$tmp/gitlinks"
    wait
    echo "$tree" >"$tmp/tree"
    mv "$tmp/tree" "$state/tree"
}

record_nested() {
    find_repository "$PWD"
    record
}

# A fork gets the subfolder without the repository around it, so keep what a diff needs of that.
prepare_for_fork() {
    echo "$tree" | git -c pack.compression=1 pack-objects -q --revs --window=0 --missing=allow-any "$objects/pack/pack" >/dev/null
    mkdir "$state/info"
    cp "$tmp/config" "$state/info/config"
    inherited_rules .gitignore exclude >"$state/info/exclude"
    inherited_rules .gitattributes attributes >"$state/info/attributes"
}

# Prints the rules of the files $1 above this folder, and of `info/$2`, as they read from here.
inherited_rules() {
    folder=$top rest=$scope
    rules_for "$rest" "$tmp/info/$2"
    while [ -n "$rest" ]; do
        rules_for "$rest" "$folder/$1"
        folder=$folder/${rest%%/*} rest=${rest#*/}
    done
}

rules_for() {
    [ ! -f "$2" ] || path=$1 awk '{
        sign = sub(/^!/, "") ? "!" : ""
        if ($1 !~ /\/./ || $1 ~ /^\*\*\//) { print sign $0; next }
        sub(/^\//, "")
        count = split(ENVIRON["path"], parts, "/")
        for (i = 1; i < count && $0 !~ /^\*\*\//; i++) {
            if (index($0, parts[i] "/") != 1 && index($0, "*/") != 1) next
            sub(/^[^\/]*\//, "")
        }
        print sign "/" $0
    }' "$2"
}

find_workspace_repository
# A folder that the repository around it ignores is no part of that.
if [ -n "$scope" ] && real_git --work-tree="$top" check-ignore -q . 2>/dev/null; then ignore_repository; fi
record

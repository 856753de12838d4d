# Git works in a scratch repository that reads the real one's objects and a copy of its index. So the real one is not
# changed, may be read-only, and decides only the settings that say what a file's content is.

# Git in the scratch repository.
git() {
    GIT_DIR=$tmp GIT_WORK_TREE=$top GIT_OBJECT_DIRECTORY=$objects GIT_CONFIG_NOSYSTEM=1 GIT_CONFIG_GLOBAL=/dev/null \
        GIT_CONFIG_COUNT=0 GIT_CONFIG_PARAMETERS='' command git "$@"
}

# Git in the real repository.
real_git() {
    command git -c core.hooksPath=/dev/null -c core.fsmonitor=false --git-dir="$top/.git" "$@"
}

# Prints the output of a git command with -z as lines, and fails if git does.
list() {
    git "$@" >"$tmp/list"
    to_lines <"$tmp/list"
}

# Finds the repository whose work tree is $1, which is the current folder or one above it. Sets $top, and $scope to the
# path from there to here. Sets $git_dir and $common_dir, to nothing if there is no repository.
find_repository() {
    top=$1 scope=${PWD#"$1"}/ git_dir='' common_dir=''
    scope=${scope#/}
    if git_dir=$(real_git rev-parse --absolute-git-dir 2>/dev/null); then
        common_dir=$git_dir
        [ ! -f "$git_dir/commondir" ] || common_dir=$(cd "$git_dir" && cd "$(cat commondir)" && pwd)
    else
        ignore_repository
    fi
}

ignore_repository() {
    top=$PWD scope='' git_dir='' common_dir=''
}

# Finds the repository of the workspace, which for a `dir` may enclose it.
find_workspace_repository() {
    find_repository "${PWD%/"${prefix%/}"}"
}

# Makes the scratch repository $tmp, with a copy of the index $1 if there is one.
# New objects go to $2, or are thrown away with the job. LFS content is stored only if $3 is `clean`.
open_scratch() {
    tmp=$(mktemp -d "$job/git.XXXXXX")
    objects=${2:-$tmp/objects}
    mkdir -p "$tmp/refs" "$tmp/info" "$tmp/outboard" "$objects/info" "$objects/pack"
    echo 'ref: refs/heads/main' >"$tmp/HEAD"
    # Its time tells git which entries to doubt.
    [ ! -f "$1" ] || cp -p "$1" "$tmp/index"
    keys='core\.excludesfile'
    if [ -n "$git_dir" ]; then
        keys='core\.(autocrlf|eol|filemode|symlinks|ignorecase|excludesfile|attributesfile)|extensions\.objectformat|filter\..*\.clean'
        [ "$objects" = "$common_dir/objects" ] || read_objects_from "$common_dir/objects"
        cp "$git_dir"/sharedindex.* "$tmp" 2>/dev/null || :
        cp "$common_dir/info/exclude" "$common_dir/info/attributes" "$tmp/info" 2>/dev/null || :
    fi
    real_git config --get-regexp "^($keys)\$" 2>/dev/null | sed -n 's/[\\"]/\\&/g
        s/^filter\.\([^ ]*\)\.clean \(.*\)/[filter "\1"] clean = "\2"/p
        s/^core\.\([a-z]*\)$/[core] \1/p
        s/^\([a-z]*\)\.\([a-z]*\) \(.*\)/[\1] \2 = "\3"/p' >"$tmp/config"
    printf '%s\n' '[core]' 'repositoryformatversion = 1' 'safecrlf = false' 'splitIndex = false' \
        'untrackedCache = false' 'looseCompression = 1' 'hooksPath = /dev/null' >>"$tmp/config"
    has_lfs=
    if [ -n "$git_dir" ] && { [ -d "$common_dir/lfs/objects" ] || grep -q '^\[filter "lfs"]' "$tmp/config"; }; then
        use_lfs "${3:-pointer}"
    fi
}

# For an index that was written outside, where owners and inodes look different. It saves reading every file.
trust_size_and_mtime() {
    printf '[core] %s\n' 'checkStat = minimal' 'trustctime = false' >>"$tmp/config"
}

use_lfs() {
    has_lfs=yes
    printf '%s' "$OUTBOARD_LFS_FILTER" >"$tmp/outboard/lfs"
    if [ "$1" = clean ]; then
        mkdir -p "$common_dir/lfs"
        ln -sfn "$common_dir/lfs" "$tmp/lfs"
    fi
    printf '[filter "lfs"]\nclean = sh \\"$GIT_DIR/outboard/lfs\\" %s\nrequired\n' "$1" >>"$tmp/config"
}

read_objects_from() {
    printf '%s\n' "$1" >>"$objects/info/alternates"
}

has_object() { git cat-file -e "$1" 2>/dev/null; }

empty_tree() { git hash-object -t tree /dev/null; }

require_start() {
    { [ -n "$git_dir" ] && has_object "${OUTBOARD_START:-$(empty_tree)}"; } ||
        fail "the workspace's .git is gone, or no longer holds the commit that the session started from"
}

# Prints "id<TAB>path" for each gitlink of the tree $1, or of the index.
gitlinks_in_tree() {
    git ls-tree -r -d -z --full-tree "$1" >"$tmp/list"
    to_lines <"$tmp/list" | sed -n 's/^160000 commit //p'
}
gitlinks_in_index() {
    git ls-files -s -z >"$tmp/list"
    to_lines <"$tmp/list" | sed -n 's/^160000 \([0-9a-f]*\) [0-9]/\1/p'
}

# Puts "id<TAB>path" lines in the index with the mode $1, in place of whatever is there.
set_entries() {
    sed "s/$tab/ 0$tab/" | mode=$1 scope=$scope awk '{
        at = index($0, "\t"); print ENVIRON["mode"] " " substr($0, 1, at) ENVIRON["scope"] substr($0, at + 1) }' |
        to_nuls | git update-index -z --index-info
}

update_index() { to_nuls | git update-index -z "$@" --stdin; }

# Where the first state of the current folder is kept.
state_folder() {
    if [ "$PWD" = "$workspace" ]; then
        echo "$baseline"
    else
        echo "$baseline/nested/$(printf '%s' "${PWD#"$workspace"}" | sha256sum | cut -c 1-32)"
    fi
}

# Prints "kind id name" for each place in the real repository that can hold work apart from the files.
list_tips() {
    real_git for-each-ref --format='branch %(objectname) %(refname:short)' refs/heads
    real_git log -g --format='stash %H %gd' refs/stash -- 2>/dev/null || :
    real_git log -g --format=%gs HEAD -- 2>/dev/null |
        sed -n 's/^checkout: moving from \([0-9a-f]\{12\}\)\([0-9a-f]\{28,\}\) .*/commit \1\2 \1/p'
}

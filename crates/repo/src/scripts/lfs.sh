# Git's LFS filter, for where git-lfs is not installed. It keeps objects where git-lfs does, and fetches nothing.
#   lfs clean    stores the content on stdin, and prints its pointer
#   lfs pointer  only prints the pointer
#   lfs smudge   prints the content of the pointer on stdin, or the input itself if that is not here
set -eu
export LC_ALL=C
store=${0%/outboard/lfs}/lfs
version='version https://git-lfs.github.com/spec/v1'

mkdir -p "$store/tmp"
input=$(mktemp "$store/tmp/filter.XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

is_pointer() {
    [ "$size" -lt 1024 ] && [ "$(tr -d '\r' <"$input" | tr '\n\0' '  ' |
        grep -Ecx "$version (ext-[^ ]+ [^ ]+ )*oid sha256:[0-9a-f]{64} size [0-9]+ *")" = 1 ]
}

folder_of() {
    echo "$store/objects/$(echo "$1" | sed 's|\(..\)\(..\).*|\1/\2|')"
}

if [ "$1" = smudge ]; then
    if is_pointer; then
        oid=$(sed -n 's/^oid sha256:\([0-9a-f]*\).*/\1/p' "$input")
        object=$(folder_of "$oid")/$oid
    fi
    if [ -f "${object:-}" ]; then cat "$object"; else cat "$input"; fi
elif [ "$size" = 0 ] || is_pointer; then
    cat "$input"
else
    oid=$(sha256sum <"$input")
    oid=${oid%% *}
    if [ "$1" = clean ]; then
        folder=$(folder_of "$oid")
        mkdir -p "$folder"
        mv -f "$input" "$folder/$oid"
    fi
    printf '%s\noid sha256:%s\nsize %s\n' "$version" "$oid" "$size"
fi

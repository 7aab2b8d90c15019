#!/bin/sh
# Runs a command in the image, on this checkout's code, as this user. The host needs only an engine and a shell.
# It gives the container what `--container` does, for which the host would need Python.
set -eu

checkout=$(pwd -P)
cache=${EDGETPU_PIPELINE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/edgetpu-pipeline}
newline='
'

# Prints the folder to mount for a word that names something outside the checkout. Labels lie beside data.
surroundings() {
    [ -e "$1" ] || return 0
    folder=$(cd -- "$(dirname -- "$1")" && pwd)
    path=${folder%/}/$(basename -- "$1")
    case $path in */..) path=$(cd -- "$1" && pwd) folder=$path ;; esac
    case $folder in
        "$checkout" | "$checkout"/*) ;;
        */images) dirname -- "$folder" ;;
        / | /dev | /etc | /opt | /run | /tmp | /usr | /usr/bin | /usr/lib | /usr/local | /usr/share | /var)
            case $path in /*/*) printf '%s\n' "$path" ;; esac ;;
        *) printf '%s\n' "$folder" ;;
    esac
}

# A recipe's paths are among its quoted strings.
recipe_inputs() {
    [ -f "$1" ] || return 0
    grep -oE "\"[^\"]+\"|'[^']+'" "$1" | sed -E 's/^.(.*).$/\1/; s/\.py:[A-Za-z0-9_]+$/.py/' | while IFS= read -r word; do
        case $word in "~/"*) word=$HOME/${word#??} ;; esac
        (cd -- "$(dirname -- "$1")" && surroundings "$word")
    done
}

inputs() {
    for word; do
        word=${word#--*=}
        surroundings "$word"
        case $word in *.toml) recipe_inputs "$word" ;; *) recipe_inputs "$word/recipe.toml" ;; esac
    done
    for folder in "$HOME/.ssh" "$HOME/.config/mdt/keys"; do
        [ ! -d "$folder" ] || printf '%s\n' "$folder"
    done
}

outputs() {
    previous=
    for word in --out "$checkout" --out "$cache" "$@"; do
        if [ "$previous" = --out ] || [ "${word#--out=}" != "$word" ]; then
            mkdir -p -- "${word#--out=}" && (cd -- "${word#--out=}" && pwd)
        fi
        previous=$word
    done
}

# The engine reads a mount as CSV, so commas and quotes in a path need quoting.
bind() {
    printf 'type=bind,"source=%s","target=%s"%s' \
        "$(printf %s "$1" | sed 's/"/""/g')" "$(printf %s "$2" | sed 's/"/""/g')" "${3:-}"
}

"$ENGINE" image inspect "$IMAGE" >/dev/null 2>&1 || sh make/build-image.sh "$ENGINE" build

writable=$(outputs "$@" | sort -u)
read_only=$(inputs "$@" | sort -u | grep -vxF -- "$writable" || true)
set -- "$IMAGE" "$@"

set -f
IFS=$newline
for folder in $writable; do set -- --mount "$(bind "$folder" "$folder")" "$@"; done
for folder in $read_only; do set -- --mount "$(bind "$folder" "$folder" ,readonly)" "$@"; done
unset IFS
set +f

# A rootless engine's root is this user already.
if "$ENGINE" info 2>/dev/null | grep -qE '^ *rootless(: true)?$'; then
    set -- --user 0:0 "$@"
else
    set -- --user "$(id -u):$(id -g)" "$@"
    for group in $(id -G); do set -- --group-add "$group" "$@"; done
    [ ! -d /dev/bus/usb ] || set -- --device-cgroup-rule 'c 189:* rmw' "$@"
fi

if [ -S "${SSH_AUTH_SOCK:-}" ]; then
    agent=$SSH_AUTH_SOCK
    if [ "$(uname)" = Darwin ]; then # Docker Desktop relays the agent, to root's group.
        agent=/run/host-services/ssh-auth.sock
        set -- --group-add 0 "$@"
    fi
    set -- --mount "$(bind "$agent" /run/ssh-agent.sock)" --env SSH_AUTH_SOCK=/run/ssh-agent.sock "$@"
fi

# The whole bus, since a USB Coral comes back as a new device once its firmware is loaded.
[ ! -d /dev/bus/usb ] || set -- --mount "$(bind /dev/bus/usb /dev/bus/usb)" "$@"
for node in /dev/apex_*; do
    [ ! -e "$node" ] || set -- --device "$node" "$@"
done
for library in /usr/lib/*/libedgetpu.so.1 /usr/local/lib/libedgetpu.so.1; do
    [ -e "$library" ] || continue
    set -- --mount "$(bind "$library" /usr/lib/libedgetpu.so.1 ,readonly)" "$@"
    break
done

[ "$(uname)" != Linux ] || set -- --network host "$@"
[ ! -t 0 ] || [ ! -t 1 ] || set -- --interactive --tty "$@"

exec "$ENGINE" run --rm --init --workdir "$checkout" --env "HOME=$HOME" --env "USER=$(id -un)" \
    --env "PYTHONPATH=$checkout/pipeline" --env "EDGETPU_PIPELINE_CACHE=$cache" "$@"
